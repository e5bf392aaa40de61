-- For sqlc only: the part of hatchet-dev/pgoutbox's tables that an import reads.
-- The queries call their schema "hatchet", and the importer puts the user's name
-- for it in that place.
CREATE SCHEMA hatchet;

CREATE TABLE hatchet.messages (
    id          bigint      NOT NULL,
    inserted_at timestamptz NOT NULL,
    topic       text        NOT NULL,
    payload     jsonb       NOT NULL
);

CREATE TABLE hatchet.topics (
    topic            text NOT NULL,
    expiration_nanos bigint
);
