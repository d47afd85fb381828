-- Each checksum covers the rest of its row, since SQLite checks only its own structure.

CREATE TABLE files (
    path     TEXT PRIMARY KEY,
    stamp    INTEGER NOT NULL,
    digest   INTEGER NOT NULL,
    chunks   INTEGER NOT NULL -- how many it has
) STRICT, WITHOUT ROWID;

CREATE TABLE chunks (
    id         INTEGER PRIMARY KEY,
    path       TEXT NOT NULL,
    start_line INTEGER NOT NULL,
    end_line   INTEGER NOT NULL,
    key        INTEGER NOT NULL, -- the digest of its name and text
    terms      BLOB NOT NULL,
    checksum   INTEGER NOT NULL
) STRICT;

CREATE INDEX chunks_by_path ON chunks (path);

-- Apart from chunks, so that opening the index reads none of it.
CREATE TABLE texts (
    chunk INTEGER PRIMARY KEY,
    name  TEXT NOT NULL,
    text  TEXT NOT NULL
) STRICT;

CREATE TABLE vectors (
    id       INTEGER PRIMARY KEY,
    key      INTEGER NOT NULL,
    sketch   BLOB NOT NULL,
    bytes    BLOB NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- The one model that all vectors come from.
CREATE TABLE model (
    name      TEXT NOT NULL,
    dimension INTEGER NOT NULL
) STRICT;

INSERT INTO model VALUES ('', 0);

-- Files whose parsing began and did not end, and how often.
CREATE TABLE attempts (
    path  TEXT PRIMARY KEY,
    count INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE format (version TEXT NOT NULL) STRICT;
