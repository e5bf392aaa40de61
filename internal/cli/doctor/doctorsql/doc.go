// Package doctorsql holds the doctor's queries, which sqlc generates from
// sqlc/doctor/. To change one, edit the SQL and run "make generate".
//
// They read only PostgreSQL's catalogs and write to no table. The outbox's
// schema is a parameter, so they are sent just as they are written.
package doctorsql
