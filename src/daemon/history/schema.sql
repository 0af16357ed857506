-- Format 1 of the usage history. The columns of `buckets` are the fields of a `Bucket`.

CREATE TABLE targets (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE buckets (
    target                INTEGER NOT NULL,
    start                 INTEGER NOT NULL,
    seconds               INTEGER NOT NULL,
    cpu_mean              INTEGER NOT NULL,
    cpu_peak              INTEGER NOT NULL,
    cpu_periods           INTEGER NOT NULL,
    cpu_throttled_periods INTEGER NOT NULL,
    pinned_peak           INTEGER NOT NULL,
    cache_peak            INTEGER NOT NULL,
    refaults              INTEGER NOT NULL,
    oom_kills             INTEGER NOT NULL,
    cpu_limit             INTEGER,
    memory_limit          INTEGER,
    resizes               INTEGER NOT NULL,
    PRIMARY KEY (target, start)
) STRICT, WITHOUT ROWID;

CREATE INDEX kills ON buckets (target, oom_kills) WHERE oom_kills > 0;

PRAGMA user_version = 1;
