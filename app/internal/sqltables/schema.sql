-- The tables through which an application sends and receives with edgepost.
-- This script is safe to apply twice.

-- Insert a row to send it. Only subject is required.
CREATE TABLE IF NOT EXISTS edgepost_send (
  running_bytes INTEGER, -- edgepost's own: the size of the rows up to this one
  subject TEXT,
  event   TEXT DEFAULT (lower(hex(randomblob(16)))),
  key     TEXT,
  version INTEGER,
  headers TEXT,          -- a JSON object of strings
  lane    TEXT,
  ttl     NUMERIC,       -- seconds, or text such as '90s', '1h30m' or '7d'
  data    BLOB,
  time    NUMERIC,       -- when it happened: text such as '2026-01-31T08:00:00Z', or Unix time in seconds
  inserted_at INTEGER DEFAULT (round((julianday('now') - 2440587.5) * 86400000)) -- edgepost's own
);

-- Delete a row in the transaction that applies it, or set its error to make it
-- a dead letter. Skip those whose expires_at has passed.
CREATE TABLE IF NOT EXISTS edgepost_receive (
  seq        INTEGER PRIMARY KEY,
  route      TEXT NOT NULL,
  id         TEXT NOT NULL,
  subject    TEXT NOT NULL,
  data       BLOB NOT NULL, -- text if it is UTF-8
  headers    TEXT NOT NULL, -- a JSON object of strings
  expires_at INTEGER,       -- Unix time on this machine's clock
  error      TEXT
);

-- All that follows is edgepost's own.

CREATE TABLE IF NOT EXISTS edgepost_limits (
  one           INTEGER PRIMARY KEY CHECK (one = 1),
  waiting_rows  INTEGER NOT NULL DEFAULT 100000,
  waiting_bytes INTEGER NOT NULL DEFAULT 64000000,
  message_bytes INTEGER NOT NULL DEFAULT 1048576
);
INSERT OR IGNORE INTO edgepost_limits (one) VALUES (1);

CREATE TABLE IF NOT EXISTS edgepost_leases (
  seq   INTEGER PRIMARY KEY AUTOINCREMENT,
  lease TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS edgepost_settled (
  seq   INTEGER PRIMARY KEY,
  error TEXT
);

-- A trigger, since INSERT OR IGNORE would drop a row that failed a CHECK.
CREATE TRIGGER IF NOT EXISTS edgepost_send_check BEFORE INSERT ON edgepost_send
BEGIN
  SELECT CASE
    WHEN typeof(NEW.subject) <> 'text' OR NEW.subject = ''
      THEN RAISE(ABORT, 'edgepost_send.subject must be text, and not empty')
    WHEN length(NEW.subject) > 1024
      THEN RAISE(ABORT, 'edgepost_send.subject is longer than 1024 bytes')
    WHEN NEW.subject GLOB '*[*>' || char(1) || '- ' || char(127) || ']*'
      THEN RAISE(ABORT, 'edgepost_send.subject holds a space, a control character or a wildcard')
    WHEN '.' || NEW.subject || '.' GLOB '*..*'
      THEN RAISE(ABORT, 'edgepost_send.subject has an empty part: remove the stray dot')
    WHEN NEW.subject || '.' GLOB '_edgepost.*'
      THEN RAISE(ABORT, 'edgepost_send.subject starts with _edgepost, which is reserved')
    WHEN length(CAST(NEW.data AS BLOB)) > (SELECT message_bytes FROM edgepost_limits)
      THEN RAISE(ABORT, 'edgepost_send.data is larger than edgepost_limits.message_bytes')
    WHEN typeof(NEW.event) = 'blob' OR length(NEW.event) > 1024 OR NEW.event <> trim(NEW.event)
      OR NEW.event GLOB '*[' || char(1) || '-' || char(8, 10) || '-' || char(31, 127) || ']*'
      THEN RAISE(ABORT, 'edgepost_send.event must be one line of text, of at most 1024 bytes, with no space at either end')
    WHEN typeof(NEW.key) = 'blob' OR length(NEW.key) > 1024 OR NEW.key <> trim(NEW.key)
      OR NEW.key GLOB '*[' || char(1) || '-' || char(8, 10) || '-' || char(31, 127) || ']*'
      THEN RAISE(ABORT, 'edgepost_send.key must be one line of text, of at most 1024 bytes, with no space at either end')
    WHEN typeof(NEW.version) NOT IN ('null', 'integer') OR NEW.version < 0
      THEN RAISE(ABORT, 'edgepost_send.version must be a whole number, and not negative')
    WHEN NEW.version > 0 AND coalesce(NEW.key, '') = ''
      THEN RAISE(ABORT, 'edgepost_send.version needs a key')
    WHEN typeof(NEW.lane) = 'blob' OR length(NEW.lane) > 64 OR NEW.lane GLOB '*[^A-Za-z0-9_-]*'
      THEN RAISE(ABORT, 'edgepost_send.lane must be at most 64 letters, digits, - or _')
    WHEN typeof(NEW.ttl) = 'blob' OR NEW.ttl < 0 OR (typeof(NEW.ttl) = 'text' AND NEW.ttl NOT GLOB '[0-9]*[A-Za-z]')
      THEN RAISE(ABORT, 'edgepost_send.ttl must be a number of seconds, or text such as 90s, 1h30m or 7d')
    WHEN NEW.headers IS NULL THEN NULL
    WHEN typeof(NEW.headers) <> 'text' OR NOT json_valid(NEW.headers)
      THEN RAISE(ABORT, 'edgepost_send.headers is not JSON text')
    WHEN json_type(NEW.headers) <> 'object'
      OR EXISTS (SELECT 1 FROM json_each(NEW.headers) WHERE type <> 'text')
      THEN RAISE(ABORT, 'edgepost_send.headers must be a JSON object whose values are strings')
    WHEN EXISTS (SELECT 1 FROM json_each(NEW.headers) WHERE lower(key) GLOB 'nats-*' OR lower(key) GLOB 'edgepost-*')
      THEN RAISE(ABORT, 'edgepost_send.headers has a name that starts with Nats- or Edgepost-, which are reserved')
    WHEN EXISTS (SELECT 1 FROM json_each(NEW.headers) WHERE key = '' OR key GLOB '*[^A-Za-z0-9!#$%&''*+.^_`|~-]*')
      THEN RAISE(ABORT, 'edgepost_send.headers has an unfit name: use ASCII letters, digits and dashes')
    WHEN EXISTS (SELECT 1 FROM json_each(NEW.headers) WHERE value <> trim(value)
      OR value GLOB '*[' || char(1) || '-' || char(8, 10) || '-' || char(31, 127) || ']*')
      THEN RAISE(ABORT, 'edgepost_send.headers has a value with a control character, or a space at either end')
  END;
END;

-- SQLite has turned a floating-point number into text before a trigger sees it.
-- Some releases keep only 15 digits, and then write an exponent. From 2^53 on,
-- the application's own number may have been rounded. Other long numbers with a
-- point were bound as text: SQLite writes no double so.
CREATE TRIGGER IF NOT EXISTS edgepost_send_exact BEFORE INSERT ON edgepost_send
BEGIN
  SELECT CASE name
    WHEN 'subject' THEN RAISE(ABORT, 'edgepost_send.subject is a floating-point number that may have lost digits: bind it as text')
    WHEN 'event' THEN RAISE(ABORT, 'edgepost_send.event is a floating-point number that may have lost digits: bind it as text or as a 64-bit integer')
    WHEN 'key' THEN RAISE(ABORT, 'edgepost_send.key is a floating-point number that may have lost digits: bind it as text or as a 64-bit integer')
  END
  FROM (SELECT 'subject' AS name, NEW.subject AS value UNION ALL SELECT 'event', NEW.event UNION ALL SELECT 'key', NEW.key)
  WHERE value GLOB '*.*' AND CAST(value AS REAL) = value
    AND (value GLOB '*e+*' OR value GLOB '*.0' AND abs(CAST(value AS REAL)) BETWEEN 9007199254740992 AND 1e17);
  SELECT RAISE(ABORT, 'edgepost_send.data is an infinite number')
  WHERE typeof(NEW.data) = 'real' AND abs(NEW.data) = 9e999;
END;

-- These bound what edgepost has to read of one row.
CREATE TRIGGER IF NOT EXISTS edgepost_send_size BEFORE INSERT ON edgepost_send
BEGIN
  SELECT CASE
    WHEN length(CAST(NEW.headers AS BLOB)) > (SELECT message_bytes FROM edgepost_limits)
      THEN RAISE(ABORT, 'edgepost_send.headers is larger than edgepost_limits.message_bytes')
    WHEN length(CAST(NEW.ttl AS BLOB)) > 1024
      THEN RAISE(ABORT, 'edgepost_send.ttl is longer than 1024 bytes')
  END;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_send_resize BEFORE UPDATE OF data, headers ON edgepost_send
BEGIN
  SELECT RAISE(ABORT, 'edgepost_send.data or edgepost_send.headers is larger than edgepost_limits.message_bytes')
  FROM edgepost_limits
  WHERE length(CAST(NEW.data AS BLOB)) > message_bytes OR length(CAST(NEW.headers AS BLOB)) > message_bytes;
END;

-- A running total gives the table's size from its first and last rows, with no
-- count and no further page to write.
CREATE TRIGGER IF NOT EXISTS edgepost_send_limit AFTER INSERT ON edgepost_send
BEGIN
  UPDATE edgepost_send SET running_bytes =
    coalesce((SELECT running_bytes FROM edgepost_send WHERE rowid < NEW.rowid ORDER BY rowid DESC LIMIT 1), 0)
    + length(NEW.subject) + coalesce(length(CAST(NEW.data AS BLOB)), 0) + coalesce(length(NEW.headers), 0)
    + coalesce(length(NEW.event), 0) + coalesce(length(NEW.key), 0)
  WHERE rowid = NEW.rowid;
  SELECT RAISE(ABORT, 'edgepost_send is full: edgepost is not running, or its outbox is full')
  FROM edgepost_limits
  WHERE NEW.rowid - (SELECT min(rowid) FROM edgepost_send) >= waiting_rows
    OR (SELECT running_bytes FROM edgepost_send WHERE rowid = NEW.rowid)
     - (SELECT running_bytes FROM edgepost_send ORDER BY rowid LIMIT 1) > waiting_bytes;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_receive_settle AFTER DELETE ON edgepost_receive
BEGIN
  INSERT INTO edgepost_settled (seq, error) SELECT seq, OLD.error FROM edgepost_leases WHERE seq = OLD.seq;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_receive_fail AFTER UPDATE OF error ON edgepost_receive
WHEN NEW.error IS NOT NULL
BEGIN
  DELETE FROM edgepost_receive WHERE seq = NEW.seq;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_receive_keep BEFORE UPDATE ON edgepost_receive
WHEN NEW.seq IS NOT OLD.seq OR NEW.route IS NOT OLD.route
BEGIN
  SELECT RAISE(ABORT, 'edgepost_receive.seq and edgepost_receive.route cannot change');
END;

CREATE TRIGGER IF NOT EXISTS edgepost_receive_check BEFORE INSERT ON edgepost_receive
WHEN NOT EXISTS (SELECT 1 FROM edgepost_leases WHERE seq = NEW.seq)
  OR EXISTS (SELECT 1 FROM edgepost_settled WHERE seq = NEW.seq)
BEGIN
  SELECT RAISE(ABORT, 'only edgepost inserts into edgepost_receive: to send, use edgepost_send');
END;
