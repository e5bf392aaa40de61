// Package doctorsql holds the doctor's queries, which sqlc generates from
// sqlc/doctor/. To change one, edit the SQL and run "make generate".
//
// They write to no table. Those that read PostgreSQL's catalogs take the outbox's
// schema as a parameter, and are sent just as they are written. MessageIDs reads
// the outbox's own tables, so it must go through dbwrap.Qualifying.
package doctorsql
