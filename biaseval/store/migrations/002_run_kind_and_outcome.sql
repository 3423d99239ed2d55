-- RunInfo.kind, so that "latest" can pass over calibrations. Format 1 did not record it.
ALTER TABLE runs ADD COLUMN kind TEXT NOT NULL DEFAULT 'evaluation';

-- Outcome. NULL if the run never ended, or is from format 1, where it is computed from the rows.
ALTER TABLE runs ADD COLUMN outcome TEXT;
