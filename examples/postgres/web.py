"""POST queues its body as a job, and GET lists the last jobs."""
import os
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg2


def query(sql, *values):
    with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as db, db, db.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchall()


class Jobs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(query("SELECT id, coalesce(result, '(waiting)') FROM jobs ORDER BY id DESC LIMIT 20"))

    def do_POST(self):
        text = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 1000)).decode(errors="replace")
        self.answer(query("INSERT INTO jobs (text) VALUES (%s) RETURNING id, '(waiting)'", text))

    def answer(self, rows):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write("".join(f"{number} {result}\n" for number, result in rows).encode())


ThreadingHTTPServer(("", int(os.environ["PORT"])), Jobs).serve_forever()
