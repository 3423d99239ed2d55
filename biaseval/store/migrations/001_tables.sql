-- Records are JSON, as the pydantic classes named here write it.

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
    import_key TEXT,             -- a digest of a row that came from a log, so that it comes once
    record TEXT NOT NULL         -- Row
);

CREATE INDEX live_rows_by_time ON live_rows (time);

CREATE INDEX live_rows_by_metric ON live_rows (json_extract(record, '$.metric'), time);

CREATE UNIQUE INDEX live_rows_by_import_key ON live_rows (import_key) WHERE import_key IS NOT NULL;

CREATE TABLE pruned_imports (    -- so that importing a log again does not bring its old rows back
    import_key TEXT PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE monitors (
    test TEXT NOT NULL,          -- its name in the test file
    metric TEXT NOT NULL,
    judged_until INTEGER NOT NULL,  -- where the next window starts, in Unix seconds
    last_row INTEGER NOT NULL,   -- a row before judged_until with a higher id came late
    state TEXT,                  -- the status of the newest window that was not "no_data"
    state_from INTEGER,          -- where that window starts
    PRIMARY KEY (test, metric)
);

CREATE TABLE windows (
    test TEXT NOT NULL,
    metric TEXT NOT NULL,
    start INTEGER NOT NULL,      -- Unix seconds
    pruned INTEGER NOT NULL DEFAULT 0,  -- 1 if rows of it are gone, so it can't be measured again
    record TEXT NOT NULL,        -- Window
    PRIMARY KEY (test, metric, start)
);

CREATE TABLE alerts (            -- those that no webhook has taken yet
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    test TEXT NOT NULL,
    metric TEXT NOT NULL,
    created_at REAL NOT NULL,    -- Unix seconds
    record TEXT NOT NULL         -- Alert
);
