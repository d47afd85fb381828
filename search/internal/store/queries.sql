-- name: tables
SELECT count(*) FROM sqlite_schema;

-- name: format
SELECT version FROM format;

-- name: setFormat
INSERT INTO format VALUES (?);

-- name: files
SELECT path, stamp, digest, chunks FROM files;

-- name: putFile
INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?);

-- name: deleteFile
DELETE FROM files WHERE path = ?;

-- name: chunks
SELECT id, path, start_line, end_line, key, terms, checksum FROM chunks ORDER BY id;

-- name: addChunk
INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?);

-- name: deleteChunks
DELETE FROM chunks WHERE path = ?;

-- name: text
SELECT name, text FROM texts WHERE chunk = ?;

-- name: addText
INSERT INTO texts VALUES (?, ?, ?);

-- name: deleteTexts
DELETE FROM texts WHERE chunk IN (SELECT id FROM chunks WHERE path = ?);

-- name: attempts
SELECT path, count FROM attempts;

-- name: setAttempts
INSERT OR REPLACE INTO attempts VALUES (?, ?);

-- name: deleteAttempts
DELETE FROM attempts WHERE path = ?;

-- name: model
SELECT name, dimension FROM model;

-- name: setModel
UPDATE model SET name = ?, dimension = ?;

-- name: vectors
SELECT id, key, sketch, bytes, checksum FROM vectors;

-- name: vector
SELECT id, key, sketch, bytes, checksum FROM vectors WHERE id = ?;

-- name: addVector
INSERT INTO vectors VALUES (NULL, ?, ?, ?, ?);

-- name: deleteVectors
DELETE FROM vectors;

-- name: deleteUnusedVectors
DELETE FROM vectors WHERE key NOT IN (SELECT key FROM chunks);
