-- A journal as format 1 wrote it: one write made, the next waiting for approval.
-- Every later actlet must be able to resume it, so never regenerate this file.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1633907820;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE parts (
        run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
        name TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (run, name)
    );
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','call/1/0',2842846496,'{"id":"c01b783257e430313ca52d1a.1.1","action":"look","arguments":{"name":"price","n":7},"queued_at":1798906437.7561917,"status":"ok","result":7,"side_effect_level":"read","attempts":1,"started_at":1798906437.7562864,"ended_at":1798906437.7566135}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','buffer/price',1790921346,'7');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','call/1/2',1457047722,'{"id":"c01b783257e430313ca52d1a.1.3","action":"write","arguments":{"name":"reserve","n":7},"queued_at":1798906437.760671,"status":"ok","result":70,"side_effect_level":"write","attempts":1,"started_at":1798906437.761101,"ended_at":1798906437.7635205}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','buffer/reserve',4144464487,'70');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','step/1/2',56916761,'{"label":"charge","action":"write","revision":"7323a6a5f2c69e61ba486158731370c968b78e45b613f32fdf94fc5a84c6084d","upstream":[1],"status":"paused","call":3,"pending":{"id":"b16f77410bc3","kind":"approval","message":"The call needs the host''s approval.","action":"write","arguments":{"name":"charge","n":70}}}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','call/1/3',2537822957,'{"id":"c01b783257e430313ca52d1a.1.4","action":"write","arguments":{"name":"charge","n":70},"queued_at":1798906437.7635882,"status":"needs_approval","error":"The call needs the host''s approval.","side_effect_level":"write","ended_at":1798906437.763661}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','state',2168761369,'{"format":1,"id":"c01b783257e430313ca52d1a","request_id":"order-1","owner":"ada","created_at":1798906437.7108176,"fingerprint":"1ed67ea08e921c9661880ab568569aca","task":"Order.","protocol":"structured_plan","max_rounds":8,"status":"paused","model_requests":[{"round":1,"model":"scripted","started_at":1798906437.7509983,"duration":0.000026780000098369783,"usage":{"requests":1}}],"usage":{"requests":1}}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','turn/1',269288598,'[3,4,{"decision":{"kind":"calls","steps":[{"action":"look","arguments":{"name":"price","n":7},"id":"price"},{"action":"write","arguments":{"name":"reserve","n":{"$from":"price"}},"id":"reserve"},{"action":"write","arguments":{"name":"charge","n":{"$from":"reserve"}},"id":"charge"}],"as_plan":true,"message":{"role":"assistant","tool_calls":[{"id":"call_1_0","name":"submit_plan","arguments":"{\"intents\":[{\"id\":\"price\",\"intent_type\":\"tool_call\",\"tool_name\":\"look\",\"params\":{\"name\":\"price\",\"n\":7}},{\"id\":\"reserve\",\"intent_type\":\"tool_call\",\"tool_name\":\"write\",\"params\":{\"name\":\"reserve\",\"n\":{\"$from\":\"price\"}}},{\"id\":\"charge\",\"intent_type\":\"tool_call\",\"tool_name\":\"write\",\"params\":{\"name\":\"charge\",\"n\":{\"$from\":\"reserve\"}}}]}"}]}},"message":{"role":"assistant","tool_calls":[{"id":"call_1_0","name":"submit_plan","arguments":"{\"intents\":[{\"id\":\"price\",\"intent_type\":\"tool_call\",\"tool_name\":\"look\",\"params\":{\"name\":\"price\",\"n\":7}},{\"id\":\"reserve\",\"intent_type\":\"tool_call\",\"tool_name\":\"write\",\"params\":{\"name\":\"reserve\",\"n\":{\"$from\":\"price\"}}},{\"id\":\"charge\",\"intent_type\":\"tool_call\",\"tool_name\":\"write\",\"params\":{\"name\":\"charge\",\"n\":{\"$from\":\"reserve\"}}}]}"}]},"result":{},"number":1,"progress":"waiting","started_at":1798906437.7512536}]');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','step/1/0',3401699019,'{"label":"price","action":"look","revision":"a998cd07095d33334ccdaf8134615b8560075b80643bd260fa509d788c1004a3","used":true,"status":"ok","call":0}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','step/1/1',1843740176,'{"label":"reserve","action":"write","revision":"7323a6a5f2c69e61ba486158731370c968b78e45b613f32fdf94fc5a84c6084d","upstream":[0],"used":true,"status":"ok","call":2,"sent":"{\"n\":7,\"name\":\"reserve\"}"}');
INSERT INTO "parts" VALUES('c01b783257e430313ca52d1a','call/1/1',1113709644,'{"id":"c01b783257e430313ca52d1a.1.2","action":"write","arguments":{"name":"reserve","n":7},"queued_at":1798906437.7566817,"status":"needs_approval","error":"The call needs the host''s approval.","side_effect_level":"write","ended_at":1798906437.7567449}');
CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        request TEXT NOT NULL UNIQUE,
        owner TEXT,
        status TEXT NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        holder TEXT,
        summary TEXT NOT NULL
    );
INSERT INTO "runs" VALUES('c01b783257e430313ca52d1a','["ada","order-1"]','ada','paused',1.79890643771081757545e+09,1.7989064377641510963e+09,NULL,'{"id":"c01b783257e430313ca52d1a","request_id":"order-1","owner":"ada","task":"Order.","protocol":"structured_plan","status":"paused","rounds":1,"created_at":1798906437.7108176,"updated_at":1798906437.764151}');
CREATE INDEX runs_by_age ON runs (created_at);
COMMIT;
