
-- The values that the hub desires of this node. Only edgepost writes here.
CREATE TABLE IF NOT EXISTS edgepost_desired (
  key   TEXT PRIMARY KEY,
  value -- a number, text, 1 or 0 for true or false, or the JSON text of an object or an array
) WITHOUT ROWID;

-- Insert a row to report a value, or with NULL to remove it. A row replaces
-- the one of its key that still waits.
CREATE TABLE IF NOT EXISTS edgepost_report (
  key   TEXT PRIMARY KEY,
  value -- as above; a blob is any JSON text
) WITHOUT ROWID;

-- All that follows is edgepost's own.

CREATE TABLE IF NOT EXISTS edgepost_shadow (
  one          INTEGER PRIMARY KEY CHECK (one = 1),
  writing      INTEGER NOT NULL DEFAULT 0, -- 1 while edgepost changes edgepost_desired
  report_quota INTEGER NOT NULL DEFAULT 8000000,
  report_rows  INTEGER NOT NULL DEFAULT 0,
  report_bytes INTEGER NOT NULL DEFAULT 0,
  report_edits INTEGER NOT NULL DEFAULT 0
);
INSERT OR IGNORE INTO edgepost_shadow (one) VALUES (1);

CREATE TRIGGER IF NOT EXISTS edgepost_desired_insert BEFORE INSERT ON edgepost_desired
BEGIN
  SELECT RAISE(ABORT, 'only the hub sets edgepost_desired: to report, use edgepost_report') FROM edgepost_shadow WHERE NOT writing;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_desired_update BEFORE UPDATE ON edgepost_desired
BEGIN
  SELECT RAISE(ABORT, 'only the hub sets edgepost_desired: to report, use edgepost_report') FROM edgepost_shadow WHERE NOT writing;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_desired_delete BEFORE DELETE ON edgepost_desired
BEGIN
  SELECT RAISE(ABORT, 'only the hub sets edgepost_desired: to report, use edgepost_report') FROM edgepost_shadow WHERE NOT writing;
END;

-- A full table still takes a row that is no larger than the one that it replaces,
-- and has as much room again for removals. Those are what gets its rows under the quota.
CREATE TRIGGER IF NOT EXISTS edgepost_report_check BEFORE INSERT ON edgepost_report
BEGIN
  SELECT CASE
    WHEN report_quota = 0
      THEN RAISE(ABORT, 'edgepost_report is for nodes, and this is a hub')
    WHEN typeof(NEW.key) <> 'text' OR length(CAST(NEW.key AS BLOB)) NOT BETWEEN 1 AND 256
      THEN RAISE(ABORT, 'edgepost_report.key must be text of 1 to 256 bytes')
    WHEN instr(NEW.key, char(0)) OR NEW.key GLOB '*[' || char(1, 45, 31, 127, 45, 159) || ']*'
      THEN RAISE(ABORT, 'edgepost_report.key holds a control character')
    WHEN NEW.key GLOB '*[^ -~]*' AND EXISTS (
      WITH RECURSIVE tails (tail) AS (SELECT NEW.key UNION ALL SELECT substr(tail, 2) FROM tails WHERE tail <> '')
      SELECT 1 FROM tails WHERE tail <> '' AND char(unicode(tail)) <> substr(tail, 1, 1))
      THEN RAISE(ABORT, 'edgepost_report.key is not UTF-8')
    WHEN typeof(NEW.value) = 'real' AND abs(NEW.value) = 9e999
      THEN RAISE(ABORT, 'edgepost_report.value is an infinite number')
    WHEN typeof(NEW.value) = 'blob' AND (instr(NEW.value, x'00') OR NOT json_valid(CAST(NEW.value AS TEXT)))
      THEN RAISE(ABORT, 'edgepost_report.value is a blob that is not JSON text: bind a string as text')
    WHEN length(CAST(NEW.value AS BLOB)) > 10000 AND 65536 < length(CAST(CASE
        WHEN typeof(NEW.value) = 'blob' OR ltrim(NEW.value, char(32, 9, 10, 13)) GLOB '[[{"]*' AND json_valid(NEW.value)
        THEN json(CAST(NEW.value AS TEXT)) ELSE json_quote(NEW.value) END AS BLOB))
      THEN RAISE(ABORT, 'edgepost_report.value is larger than 64 KiB as JSON')
    WHEN EXISTS (SELECT 1 FROM edgepost_report WHERE key = NEW.key
      AND coalesce(length(CAST(value AS BLOB)), 0) >= coalesce(length(CAST(NEW.value AS BLOB)), 0)) THEN NULL
    WHEN report_rows - (SELECT count(*) FROM edgepost_report WHERE key = NEW.key) >= waiting_rows * (1 + (NEW.value IS NULL))
      OR report_bytes + length(CAST(NEW.key || coalesce(NEW.value, '') AS BLOB)) > report_quota * (1 + (NEW.value IS NULL))
        + coalesce((SELECT length(CAST(key || coalesce(value, '') AS BLOB)) FROM edgepost_report WHERE key = NEW.key), 0)
      THEN RAISE(ABORT, 'edgepost_report is full: edgepost is not running, or its rows are over the report quota')
  END
  FROM edgepost_shadow, edgepost_limits;
  DELETE FROM edgepost_report WHERE key = NEW.key;
END;

CREATE TRIGGER IF NOT EXISTS edgepost_report_keep BEFORE UPDATE ON edgepost_report
BEGIN
  SELECT RAISE(ABORT, 'a row of edgepost_report cannot change: insert its key again');
END;

CREATE TRIGGER IF NOT EXISTS edgepost_report_add AFTER INSERT ON edgepost_report
BEGIN
  UPDATE edgepost_shadow SET report_edits = report_edits + 1, report_rows = report_rows + 1,
    report_bytes = report_bytes + length(CAST(NEW.key || coalesce(NEW.value, '') AS BLOB));
END;

CREATE TRIGGER IF NOT EXISTS edgepost_report_remove AFTER DELETE ON edgepost_report
BEGIN
  UPDATE edgepost_shadow SET report_edits = report_edits + 1, report_rows = report_rows - 1,
    report_bytes = report_bytes - length(CAST(OLD.key || coalesce(OLD.value, '') AS BLOB));
END;
