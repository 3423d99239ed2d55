-- Format 1. Records are JSON, as the pydantic classes named here write it.

CREATE TABLE judgments (
    key TEXT PRIMARY KEY,        -- a digest of everything that can sway the verdict
    created_at REAL NOT NULL,    -- Unix seconds
    judgment TEXT NOT NULL       -- Judgment
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT,
    info TEXT NOT NULL,          -- RunInfo
    summaries TEXT               -- Summary by metric name, or NULL if the run never ended
);

CREATE TABLE run_rows (
    run_id INTEGER NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,   -- input order, with gaps if the run was stopped
    record TEXT NOT NULL,        -- Row
    PRIMARY KEY (run_id, position)
);

CREATE TABLE live_rows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,          -- when the application answered, in Unix seconds
    record TEXT NOT NULL         -- Row
);

CREATE INDEX live_rows_by_time ON live_rows (time);
