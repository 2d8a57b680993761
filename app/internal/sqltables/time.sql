-- The triggers on the columns time and inserted_at. They are not in schema.sql,
-- which cannot add a column to an older table, and would leave it with triggers
-- that fail each INSERT.

CREATE TRIGGER IF NOT EXISTS edgepost_send_time BEFORE INSERT ON edgepost_send
WHEN NEW.time IS NOT NULL
BEGIN
  SELECT RAISE(ABORT, 'edgepost_send.time must be text such as 2026-01-31T08:00:00Z, or Unix time in seconds')
  WHERE NOT CASE typeof(NEW.time)
    WHEN 'blob' THEN 0
    WHEN 'text' THEN length(NEW.time) <= 64 AND julianday(NEW.time) IS NOT NULL
      AND NEW.time GLOB '[0-9][0-9][0-9][0-9]-??-??[T ][0-2][0-9]:??:[0-9][0-9]*'
      AND date(substr(NEW.time, 1, 10), '+0 days') IS substr(NEW.time, 1, 10)
    ELSE NEW.time BETWEEN 0 AND 253402300799
  END;
END;

-- A column that was added to an older table can have no default that varies.
CREATE TRIGGER IF NOT EXISTS edgepost_send_inserted AFTER INSERT ON edgepost_send
WHEN NEW.inserted_at IS NULL
BEGIN
  UPDATE edgepost_send SET inserted_at = round((julianday('now') - 2440587.5) * 86400000) WHERE rowid = NEW.rowid;
END;
