"""Runs once before each rollout. If it fails, the old version goes on serving."""
import os

import psycopg2

with psycopg2.connect(os.environ["DATABASE_URL"]) as db:
    db.cursor().execute("CREATE TABLE IF NOT EXISTS jobs (id serial PRIMARY KEY, text text NOT NULL, result text)")
print("The schema is up to date")
