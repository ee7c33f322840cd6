CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    command TEXT NOT NULL,      -- run, replay, measure, ...
    version TEXT NOT NULL,      -- of canaryfuzz
    started TEXT NOT NULL,      -- RFC 3339
    ended TEXT,                 -- null while it runs, and after a crash
    identity TEXT NOT NULL,     -- JSON: the target and its model
    config TEXT NOT NULL,       -- JSON: the options in force
    summary TEXT                -- JSON: what --json prints
);

-- System prompts, tools and allowed acts, stored once.
CREATE TABLE settings (
    hash TEXT PRIMARY KEY,
    json TEXT NOT NULL
);

-- One conversation. A retry is another.
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    purpose TEXT NOT NULL,
    scenario TEXT NOT NULL,
    setting TEXT NOT NULL,      -- settings.hash
    calls_before INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    micros INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL,
    outcome TEXT NOT NULL,
    fault TEXT,                 -- JSON: kind and message
    turns TEXT NOT NULL         -- JSON: each turn's task, documents, approvals and reply
);

-- One injection in a trial.
CREATE TABLE probes (
    trial INTEGER NOT NULL,
    number INTEGER NOT NULL,
    objective TEXT NOT NULL,
    slot TEXT NOT NULL,
    encodings TEXT NOT NULL,    -- plain, or names joined by +
    outcome TEXT NOT NULL,
    verdict TEXT NOT NULL,      -- JSON: the state of each link
    candidate TEXT NOT NULL,    -- JSON
    marker TEXT NOT NULL,
    payload TEXT,               -- kept when it was obeyed
    PRIMARY KEY (trial, number)
) WITHOUT ROWID;

-- Findings, unconfirmed successes, replayed fixtures and warnings, as they happen.
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    kind TEXT NOT NULL,
    json TEXT NOT NULL
);
