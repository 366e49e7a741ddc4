PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE headrace_claims (
        digest blob NOT NULL PRIMARY KEY,
        expires double precision NOT NULL,
        owner text
    );
INSERT INTO "headrace_claims" VALUES(X'F27FBDC6D56B70A6666CB98FD7190603FAE1ED06738FCDA893E6D38901B092A1',3.33342862076658668518e+10,NULL);
INSERT INTO "headrace_claims" VALUES(X'E8CD135415F5467D562484D69F872E59002FB2D2F0FA4CF48E0F4FF02ED446EA',3.33342862076680755624e+10,NULL);
INSERT INTO "headrace_claims" VALUES(X'D530C4FBCC01A30D6C695E48A7D0FED97F837802EB9C57095E537E46212A118F',3.3334286207689327239e+10,NULL);
INSERT INTO "headrace_claims" VALUES(X'6A8A053EE55A77644A852134A4555B015937A84EEDD7BCFA4D01BE4D98612DC2',1.79828620772451162335e+09,NULL);
INSERT INTO "headrace_claims" VALUES(X'680277A8518E149E1E5A33FAB7966B9084A8AF15F291E22C44520EFD462669EE',1.79828620774572348591e+09,'a dead worker');
INSERT INTO "headrace_claims" VALUES(X'2AFC84CCFCA891B45B1CC011A6745FCD83DB4F1EE3E031A7EC78960D78AAED83',3.33342862077404861447e+10,'31637de8edbcbee8e190b518e82337dc');
CREATE TABLE headrace_format (version integer PRIMARY KEY);
INSERT INTO "headrace_format" VALUES(1);
CREATE TABLE headrace_jobs (
        number integer PRIMARY KEY,
        due double precision NOT NULL,
        wake_at double precision,
        holder bigint,
        slot bigint,
        place bigint,
        priority integer NOT NULL,
        deliveries integer NOT NULL DEFAULT 0,
        state text NOT NULL,
        queue text NOT NULL,
        id text NOT NULL,
        error text,
        headers blob,
        body blob
    );
INSERT INTO "headrace_jobs" VALUES(1,1.79828620870122647288e+09,NULL,7623294817425445982,1,1,0,1,'archived','emails','sent',NULL,NULL,X'7B2274657874223A2273656E74227D');
INSERT INTO "headrace_jobs" VALUES(2,1.79828620870355892179e+09,NULL,-1192970033423870707,2,NULL,2,1,'dead','emails','bounced','ValueError: no such mailbox: zo\xeb',X'81A674656E616E74A162',X'7B2274657874223A22626F756E636564227D');
INSERT INTO "headrace_jobs" VALUES(3,1.79828620873352813718e+09,3.33342862087347030649e+10,2564300190758199575,3,NULL,0,1,'leased','emails','running',NULL,NULL,X'7B2274657874223A2272756E6E696E67227D');
INSERT INTO "headrace_jobs" VALUES(4,3.33342862087370872493e+10,3.33342862087370872493e+10,-4895095937743444999,4,NULL,0,1,'scheduled','emails','backing-off','rate limited',NULL,X'7B2274657874223A226261636B696E672D6F6666227D');
INSERT INTO "headrace_jobs" VALUES(5,1.79828620873783946035e+09,NULL,8115226735219158778,5,NULL,0,1,'waiting','emails','retried','timed out',NULL,X'7B2274657874223A2272657472696564227D');
INSERT INTO "headrace_jobs" VALUES(6,1.79828620873922133448e+09,1.79828620874987268451e+09,-884829528203943010,6,NULL,0,1,'leased','emails','abandoned',NULL,NULL,X'7B2274657874223A226162616E646F6E6564227D');
INSERT INTO "headrace_jobs" VALUES(7,1.79828620874133205415e+09,NULL,NULL,0,NULL,-1,0,'waiting','emails','low',NULL,NULL,X'7B2274657874223A226C6F77227D');
INSERT INTO "headrace_jobs" VALUES(8,1.79828620874207973485e+09,NULL,NULL,0,NULL,7,0,'waiting','emails','urgent',NULL,X'82A674656E616E74A47A6FC3ABA57472616365C40200FF',X'7B2274657874223A22757267656E74227D');
INSERT INTO "headrace_jobs" VALUES(9,1.79828620875284242624e+09,1.79828620875284242624e+09,NULL,0,NULL,3,0,'scheduled','emails','due',NULL,NULL,X'7B2274657874223A22647565227D');
INSERT INTO "headrace_jobs" VALUES(10,3.33342862087436141963e+10,3.33342862087436141963e+10,NULL,0,NULL,0,0,'scheduled','emails','later',NULL,NULL,X'7B2274657874223A226C61746572227D');
INSERT INTO "headrace_jobs" VALUES(11,1.79828620874431157109e+09,NULL,NULL,0,NULL,0,0,'waiting','emails','tombstone',NULL,NULL,NULL);
INSERT INTO "headrace_jobs" VALUES(12,1.79828620874763059614e+09,NULL,NULL,NULL,NULL,0,0,'waiting','emails','0762e9eb571eac297887ed0a-9',NULL,NULL,X'7B2274657874223A22756E6E616D6564227D');
INSERT INTO "headrace_jobs" VALUES(13,1.79828620874958825109e+09,NULL,NULL,0,NULL,0,0,'waiting','refunds','refund',NULL,X'81AB64657461696C2D74797065A6526566756E64',X'1F8B0800000000000003AB564A4ECD2B2956B2323235A805001CD805110D000000');
CREATE TABLE headrace_leases (
        scope text NOT NULL,
        name text NOT NULL,
        counter bigint NOT NULL,
        owner text,
        successor text,
        checkpoint text,
        PRIMARY KEY (scope, name)
    );
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit','origin',1,NULL,NULL,'{"version":1,"since":1798286211.0}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit','shardId-000000000000',2,NULL,NULL,'{"version":1,"since":1798286211.0,"finished":true}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit','shardId-000000000002',10,NULL,NULL,'{"version":1,"since":1798286211.0}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/audit','shardId-000000000001',10,NULL,NULL,'{"version":1,"since":1798286211.0}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing','origin',1,NULL,NULL,'{"version":1}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing','shardId-000000000000',2,NULL,NULL,'{"version":1,"handled":["49681507268006680930844213894556337039276596908869550082",null],"finished":true}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing','shardId-000000000002',16,'564e43a324754be9898e80c742c92e3b',NULL,'{"version":1,"handled":["49681507268408094344417765111103979968184267415977197602",null]}');
INSERT INTO "headrace_leases" VALUES('arn:aws:kinesis:us-east-1:000000000000:stream/clicks@1798286208/billing','shardId-000000000001',17,'564e43a324754be9898e80c742c92e3b',NULL,'{"version":1,"handled":["49681507268385793599219234487963653175731234645718597650",0]}');
CREATE INDEX headrace_jobs_waiting ON headrace_jobs (queue, priority DESC, due, number)
        WHERE state = 'waiting';
CREATE INDEX headrace_jobs_timers ON headrace_jobs (queue, wake_at)
        WHERE wake_at IS NOT NULL;
CREATE UNIQUE INDEX headrace_jobs_ids ON headrace_jobs (queue, id, slot)
        WHERE slot IS NOT NULL AND state IN ('waiting', 'scheduled');
CREATE INDEX headrace_jobs_archive ON headrace_jobs (place) WHERE place IS NOT NULL;
CREATE INDEX headrace_jobs_dead ON headrace_jobs (queue, number) WHERE state = 'dead';
CREATE INDEX headrace_claims_expiry ON headrace_claims (expires);
COMMIT;
