-- The answers of probes that have not ended, so that one can go on where it stopped.
CREATE TABLE probe_answers (
    probe TEXT NOT NULL,         -- a digest of the app and of every prompt
    position INTEGER NOT NULL,   -- the call's place in the plan
    created_at REAL NOT NULL,    -- Unix seconds
    record TEXT NOT NULL,        -- KeptAnswer
    PRIMARY KEY (probe, position)
);
