-- Every key of an org's row begins with the org's id, and so does every foreign key. No row can
-- therefore point at a row of another org.

CREATE TABLE orgs (
    id               text PRIMARY KEY,
    slug             text NOT NULL,
    slug_key         text NOT NULL, -- The normalised slug.
    flags            jsonb NOT NULL,
    tool_permissions text[] NOT NULL,
    tool_settings    jsonb NOT NULL,
    -- Checked at commit, so that two orgs can swap slugs. Writing a UNIQUE column would lock the
    -- row against foreign keys, and a suspension would have to wait for an apply.
    EXCLUDE (slug_key WITH =) DEFERRABLE INITIALLY DEFERRED
);

CREATE TABLE skills (
    org_id    text REFERENCES orgs ON DELETE CASCADE,
    name      text,
    published boolean NOT NULL,
    tools     text[] NOT NULL,
    PRIMARY KEY (org_id, name)
);

CREATE TABLE specialists (
    org_id text REFERENCES orgs ON DELETE CASCADE,
    id     text,
    PRIMARY KEY (org_id, id)
);

CREATE TABLE specialist_skills (
    org_id        text,
    specialist_id text,
    skill         text,
    PRIMARY KEY (org_id, specialist_id, skill),
    FOREIGN KEY (org_id, specialist_id) REFERENCES specialists ON DELETE CASCADE,
    FOREIGN KEY (org_id, skill) REFERENCES skills ON DELETE CASCADE
);

-- Without it, deleting each skill would read all of the org's rows here.
CREATE INDEX ON specialist_skills (skill, org_id);

CREATE TABLE bindings (
    org_id        text,
    specialist_id text,
    tool          text,
    published     boolean NOT NULL,
    PRIMARY KEY (org_id, specialist_id, tool),
    FOREIGN KEY (org_id, specialist_id) REFERENCES specialists ON DELETE CASCADE
);

CREATE TABLE suspensions (
    org_id     text REFERENCES orgs ON DELETE CASCADE,
    tool       text, -- Empty for the whole org.
    reason     text NOT NULL,
    operator   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org_id, tool)
);

CREATE TABLE connections (
    org_id            text REFERENCES orgs ON DELETE CASCADE,
    integration       text,
    -- New with each token, so that a late verdict on an old token cannot touch its successor.
    generation        uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    nango_integration text NOT NULL,
    connection_id     text NOT NULL,
    workspace_id      text NOT NULL,
    workspace_name    text NOT NULL,
    workspace_url     text NOT NULL,
    scopes            text[] NOT NULL,
    -- The error that marked it as needing reconnection, and when a call may next try it.
    broken_by         text,
    next_probe_at     timestamptz,
    -- For each rate-limited endpoint, the epoch second until which its calls are held.
    holds             jsonb NOT NULL DEFAULT '{}',
    created_at        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org_id, integration),
    UNIQUE (nango_integration, connection_id),
    CHECK ((broken_by IS NULL) = (next_probe_at IS NULL))
);

-- Consent links and imports. A row outlives its org, so that what a link makes late is cleared up.
CREATE TABLE sessions (
    id                     uuid PRIMARY KEY,
    org_id                 text NOT NULL,
    integration            text NOT NULL,
    nango_integration      text NOT NULL,
    scopes                 text[] NOT NULL,
    allow_workspace_change boolean NOT NULL,
    expires_at             timestamptz NOT NULL,
    -- The id that an import is about to write to. Cleared when the session is settled.
    reserved_id            text,
    -- How it was settled: the connection that it saved, or why it was refused.
    generation             uuid,
    refusal                text,
    UNIQUE (nango_integration, reserved_id),
    CHECK (generation IS NULL OR refusal IS NULL)
);

-- Connections that are out of use, kept here until Nango has confirmed their deletion.
CREATE TABLE discards (
    nango_integration text,
    connection_id     text,
    retry_at          timestamptz NOT NULL DEFAULT now() + interval '1 minute',
    PRIMARY KEY (nango_integration, connection_id)
);

-- No foreign key: a row outlives its org, and a call for an unknown org is recorded too.
CREATE TABLE audit (
    id             uuid PRIMARY KEY,
    at             timestamptz NOT NULL,
    kind           text NOT NULL CHECK (kind IN ('call', 'change', 'refusals')),
    org_id         text NOT NULL,
    specialist_id  text,
    run_id         text,
    operator       text,
    tool           text,
    action         text,
    params         jsonb,
    outcome        text NOT NULL,
    error          text,
    duration_ms    real,
    returned       text[],
    tool_call_id   text,
    correlation_id text,
    count          integer NOT NULL DEFAULT 1
);

CREATE INDEX ON audit (at, id);
CREATE INDEX ON audit (org_id, at, id);
CREATE INDEX ON audit (specialist_id, at, id);
CREATE INDEX ON audit (run_id, at, id);
CREATE INDEX ON audit (outcome, at, id) WHERE outcome <> 'ok';

-- Seals page tokens and message references for all replicas, unless CAPGATE_SEAL_KEY is set.
CREATE TABLE seal_key (secret text NOT NULL);
INSERT INTO seal_key VALUES (gen_random_uuid()::text || gen_random_uuid()::text);
