// Package importersql holds the importer's queries, which sqlc generates from
// sqlc/importer/. To change one, edit the SQL and run "make generate".
//
// They call the old library's schema "hatchet" and the outbox's "outbox". Run
// them only through the importer, which puts the user's names in those places.
package importersql
