-- Version 1 of the schema. It runs as one transaction, under a lock that keeps rival creators out.

DO $$ BEGIN
    -- IF NOT EXISTS would need the right to create a schema, even where an administrator has made it.
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'salt_rs') THEN
        CREATE SCHEMA salt_rs;
    END IF;
END $$;

CREATE TABLE salt_rs.version (
    version integer PRIMARY KEY
);
INSERT INTO salt_rs.version VALUES (1);

-- The cache. Usual values stay in their rows and are not compressed, so that a bulk read is one pass.
CREATE TABLE salt_rs.entries (
    bank    text COLLATE "C",
    key     text COLLATE "C",
    updated bigint NOT NULL,
    value   bytea  NOT NULL,
    PRIMARY KEY (bank, key)
) WITH (toast_tuple_target = 8160);
ALTER TABLE salt_rs.entries ALTER value SET STORAGE EXTERNAL;

-- Which transaction wrote which entry. Triggers keep it, so it has the writes of any program. An empty
-- bank stands for every entry.
CREATE TABLE salt_rs.changes (
    writer bigint NOT NULL DEFAULT txid_current(),
    bank   text COLLATE "C" NOT NULL,
    key    text COLLATE "C" NOT NULL
);
CREATE INDEX ON salt_rs.changes (writer);

-- The changes of writers before `first_kept` are gone. Those before `next_first_kept` go next.
CREATE TABLE salt_rs.pruning (
    first_kept      bigint      NOT NULL,
    next_first_kept bigint      NOT NULL,
    due             timestamptz NOT NULL
);
INSERT INTO salt_rs.pruning VALUES (0, 0, now());

CREATE FUNCTION salt_rs.log_changes() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    horizon bigint;
BEGIN
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        INSERT INTO salt_rs.changes (bank, key) SELECT bank, key FROM new_rows;
    END IF;
    IF TG_OP = 'UPDATE' THEN
        INSERT INTO salt_rs.changes (bank, key)
            SELECT bank, key FROM old_rows EXCEPT SELECT bank, key FROM new_rows;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO salt_rs.changes (bank, key) SELECT bank, key FROM old_rows;
    ELSIF TG_OP = 'TRUNCATE' THEN
        INSERT INTO salt_rs.changes (bank, key) VALUES ('', '');
    END IF;

    SELECT next_first_kept INTO horizon FROM salt_rs.pruning WHERE due <= now() FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM salt_rs.changes WHERE writer < horizon;
        UPDATE salt_rs.pruning SET
            first_kept = horizon,
            next_first_kept = txid_snapshot_xmin(txid_current_snapshot()),
            due = now() + interval '10 minutes';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER log_insert AFTER INSERT ON salt_rs.entries
    REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION salt_rs.log_changes();
CREATE TRIGGER log_update AFTER UPDATE ON salt_rs.entries
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows EXECUTE FUNCTION salt_rs.log_changes();
CREATE TRIGGER log_delete AFTER DELETE ON salt_rs.entries
    REFERENCING OLD TABLE AS old_rows EXECUTE FUNCTION salt_rs.log_changes();
CREATE TRIGGER log_truncate AFTER TRUNCATE ON salt_rs.entries
    EXECUTE FUNCTION salt_rs.log_changes();

-- Groups of masters. Each name of a table, a log or a lease starts with that of its group and a slash.
CREATE TABLE salt_rs.group_tables (
    name    text COLLATE "C" PRIMARY KEY,
    created timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE salt_rs.group_rows (
    table_name text COLLATE "C",
    key        text COLLATE "C",
    inserted   timestamptz NOT NULL DEFAULT now(),
    value      bytea       NOT NULL,
    PRIMARY KEY (table_name, key)
);
ALTER TABLE salt_rs.group_rows ALTER value SET STORAGE EXTERNAL;

-- A writer locks its log's row here until it commits, so entries appear in the order of their numbers.
CREATE TABLE salt_rs.group_logs (
    name text COLLATE "C" PRIMARY KEY,
    last bigint NOT NULL
);

-- `mark` is random. It tells an entry from one that had its number before a failover.
CREATE TABLE salt_rs.group_entries (
    log     text COLLATE "C",
    number  bigint,
    mark    bigint      NOT NULL,
    written timestamptz NOT NULL DEFAULT now(),
    value   bytea       NOT NULL,
    PRIMARY KEY (log, number)
);
ALTER TABLE salt_rs.group_entries ALTER value SET STORAGE EXTERNAL;

CREATE TABLE salt_rs.group_leases (
    name   text COLLATE "C" PRIMARY KEY,
    holder text        NOT NULL,
    ends   timestamptz NOT NULL
);
