-- For sqlc only: what PostgreSQL and goose provide, and sqlc cannot see.
CREATE TABLE outbox.pgoutbox_migrations (version_id bigint NOT NULL, is_applied boolean NOT NULL);
CREATE TABLE outbox.message_ids (last_value bigint NOT NULL, is_called boolean NOT NULL);
ALTER TABLE outbox.messages ADD COLUMN ctid tid;
ALTER TABLE outbox.holds ADD COLUMN ctid tid;
ALTER TABLE outbox.waiting ADD COLUMN ctid tid;
ALTER TABLE outbox.dedup ADD COLUMN ctid tid;
