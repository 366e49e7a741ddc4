CREATE TABLE headrace_claims (
    digest bytea NOT NULL,
    expires double precision NOT NULL,
    owner text
);
CREATE TABLE headrace_format (
    version integer NOT NULL
);
CREATE TABLE headrace_jobs (
    number bigint NOT NULL,
    due double precision NOT NULL,
    wake_at double precision,
    holder bigint,
    slot bigint,
    place bigint,
    priority integer NOT NULL,
    deliveries integer DEFAULT 0 NOT NULL,
    state text NOT NULL,
    queue text NOT NULL,
    id text NOT NULL,
    error text,
    headers bytea,
    body bytea
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000', vacuum_index_cleanup='on');
ALTER TABLE headrace_jobs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME headrace_jobs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE SEQUENCE headrace_jobs_place
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE headrace_jobs_place OWNED BY headrace_jobs.place;
CREATE TABLE headrace_leases (
    scope text NOT NULL,
    name text NOT NULL,
    counter bigint NOT NULL,
    owner text,
    successor text,
    checkpoint text
);
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\xf27fbdc6d56b70a6666cb98fd7190603fae1ed06738fcda893e6d38901b092a1', 33334286207.8382, NULL);
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\xe8cd135415f5467d562484d69f872e59002fb2d2f0fa4cf48e0f4ff02ed446ea', 33334286207.841663, NULL);
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\xd530c4fbcc01a30d6c695e48a7d0fed97f837802eb9c57095e537e46212a118f', 33334286207.862553, NULL);
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\x6a8a053ee55a77644a852134a4555b015937a84eedd7bcfa4d01be4d98612dc2', 1798286207.89767, NULL);
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\x680277a8518e149e1e5a33fab7966b9084a8af15f291e22c44520efd462669ee', 1798286207.918774, 'a dead worker');
INSERT INTO headrace_claims (digest, expires, owner) VALUES ('\x2afc84ccfca891b45b1cc011a6745fcd83db4f1ee3e031a7ec78960d78aaed83', 33334286207.91244, 'f06913bbf2c1ef152bb21fda42181e55');
INSERT INTO headrace_format (version) VALUES (1);
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (1, 1798286208.805387, NULL, 242558174918272955, 1, 1, 0, 1, 'archived', 'emails', 'sent', NULL, NULL, '\x7b2274657874223a2273656e74227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (2, 1798286208.807832, NULL, -1417146308846601389, 2, NULL, 2, 1, 'dead', 'emails', 'bounced', 'ValueError: no such mailbox: zo\xeb', '\x81a674656e616e74a162', '\x7b2274657874223a22626f756e636564227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (3, 1798286208.866672, 33334286208.86834, -9091414665808656177, 3, NULL, 0, 1, 'leased', 'emails', 'running', NULL, NULL, '\x7b2274657874223a2272756e6e696e67227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (4, 33334286208.87057, 33334286208.87057, 2079986833755223087, 4, NULL, 0, 1, 'scheduled', 'emails', 'backing-off', 'rate limited', NULL, '\x7b2274657874223a226261636b696e672d6f6666227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (6, 1798286208.872649, 1798286208.883291, -7326273822873180269, 6, NULL, 0, 1, 'leased', 'emails', 'abandoned', NULL, NULL, '\x7b2274657874223a226162616e646f6e6564227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (5, 1798286208.871317, NULL, -7611119677354987612, 5, NULL, 0, 1, 'waiting', 'emails', 'retried', 'timed out', NULL, '\x7b2274657874223a2272657472696564227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (7, 1798286208.874577, NULL, NULL, 0, NULL, -1, 0, 'waiting', 'emails', 'low', NULL, NULL, '\x7b2274657874223a226c6f77227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (8, 1798286208.875308, NULL, NULL, 0, NULL, 7, 0, 'waiting', 'emails', 'urgent', NULL, '\x82a674656e616e74a47a6fc3aba57472616365c40200ff', '\x7b2274657874223a22757267656e74227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (9, 1798286208.885959, 1798286208.885959, NULL, 0, NULL, 3, 0, 'scheduled', 'emails', 'due', NULL, NULL, '\x7b2274657874223a22647565227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (10, 33334286208.87663, 33334286208.87663, NULL, 0, NULL, 0, 0, 'scheduled', 'emails', 'later', NULL, NULL, '\x7b2274657874223a226c61746572227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (11, 1798286208.877293, NULL, NULL, 0, NULL, 0, 0, 'waiting', 'emails', 'tombstone', NULL, NULL, NULL);
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (12, 1798286208.878028, NULL, NULL, NULL, NULL, 0, 0, 'waiting', 'emails', 'fe054c6e34dc3ac8deade216-9', NULL, NULL, '\x7b2274657874223a22756e6e616d6564227d');
INSERT INTO headrace_jobs (number, due, wake_at, holder, slot, place, priority, deliveries, state, queue, id, error, headers, body) OVERRIDING SYSTEM VALUE VALUES (13, 1798286208.879588, NULL, NULL, 0, NULL, 0, 0, 'waiting', 'refunds', 'refund', NULL, '\x81ab64657461696c2d74797065a6526566756e64', '\x1f8b0800000000000003ab564a4ecd2b2956b2323235a805001cd805110d000000');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit', 'origin', 1, NULL, NULL, '{"version":1,"since":1798286215.0}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit', 'shardId-000000000000', 2, NULL, NULL, '{"version":1,"since":1798286215.0,"finished":true}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit', 'shardId-000000000002', 11, NULL, NULL, '{"version":1,"since":1798286215.0}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit', 'shardId-000000000001', 11, NULL, NULL, '{"version":1,"since":1798286215.0}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing', 'origin', 1, NULL, NULL, '{"version":1}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing', 'shardId-000000000000', 2, NULL, NULL, '{"version":1,"handled":["49681507268006680930844213894556337039276596908869550082",null],"finished":true}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing', 'shardId-000000000002', 14, '7499d92ce3e84d358cb46bf723d9c437', NULL, '{"version":1,"handled":["49681507268408094344417765111103979968184267415977197602",null]}');
INSERT INTO headrace_leases (scope, name, counter, owner, successor, checkpoint) VALUES ('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing', 'shardId-000000000001', 14, '7499d92ce3e84d358cb46bf723d9c437', NULL, '{"version":1,"handled":["49681507268385793599219234487963653175731234645718597650",0]}');
SELECT pg_catalog.setval('headrace_jobs_number_seq', 13, true);
SELECT pg_catalog.setval('headrace_jobs_place', 1, true);
ALTER TABLE ONLY headrace_claims
    ADD CONSTRAINT headrace_claims_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY headrace_format
    ADD CONSTRAINT headrace_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY headrace_jobs
    ADD CONSTRAINT headrace_jobs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY headrace_leases
    ADD CONSTRAINT headrace_leases_pkey PRIMARY KEY (scope, name);
CREATE INDEX headrace_claims_expiry ON headrace_claims USING btree (expires);
CREATE INDEX headrace_jobs_archive ON headrace_jobs USING btree (place) WHERE (place IS NOT NULL);
CREATE INDEX headrace_jobs_dead ON headrace_jobs USING btree (queue, number) WHERE (state = 'dead'::text);
CREATE UNIQUE INDEX headrace_jobs_ids ON headrace_jobs USING btree (queue, id, slot) WHERE ((slot IS NOT NULL) AND (state = ANY (ARRAY['waiting'::text, 'scheduled'::text])));
CREATE INDEX headrace_jobs_timers ON headrace_jobs USING btree (queue, wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX headrace_jobs_waiting ON headrace_jobs USING btree (queue, priority DESC, due, number) WHERE (state = 'waiting'::text);
