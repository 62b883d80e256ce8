"""Looking at a table through its database's own driver."""

import contextlib
import sqlite3

import duckdb
import psycopg


def run_sql(url, query):
    """Column names and rows."""
    kind, _, path = url.partition(":///")
    if kind == "sqlite":
        connection = sqlite3.connect(path, timeout=30, isolation_level=None)
    elif kind == "duckdb":
        connection = duckdb.connect(path)
    else:
        connection = psycopg.connect(url, autocommit=True)
    with contextlib.closing(connection):
        cursor = connection.execute(query)
        return ([column[0] for column in cursor.description], cursor.fetchall()) if cursor.description else ([], [])
