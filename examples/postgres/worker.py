"""Does the jobs, which is to put them in capitals. Any number of these can run at once."""
import os
import time

import psycopg2

db = psycopg2.connect(os.environ["DATABASE_URL"])
while True:
    with db, db.cursor() as cursor:
        cursor.execute("SELECT id, text FROM jobs WHERE result IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED")
        job = cursor.fetchone()
        if job:
            cursor.execute("UPDATE jobs SET result = %s WHERE id = %s", (job[1].upper(), job[0]))
            print("Did job", job[0])
    if not job:
        time.sleep(0.5)
