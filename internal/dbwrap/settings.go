package dbwrap

import (
	"math"
	"strconv"
	"time"
)

// A database, a role or a URL can change settings that the library's statements
// depend on. So each of its transactions starts by choosing them itself, with the SQL
// function set_local. That takes the text of an array, with names and values in turn.
const (
	// The user's timeouts are meant for the user's queries. One that cut short the commit of
	// a delivered batch would do so each time, and the batch would be delivered for ever. The
	// library's work is bounded by its contexts instead.
	noTimeouts           = "statement_timeout,0,lock_timeout,0"
	noTransactionTimeout = "transaction_timeout,0"

	// In some of its query modes pgx sends and reads values as text, in these styles only.
	usualStyles = `bytea_output,hex,DateStyle,"ISO, MDY",IntervalStyle,postgres,array_nulls,on`

	// The outbox's tables swing between empty and huge. With statistics from an empty one
	// the planner would scan a whole backlog, so it is left no choice but an index.
	//
	// Every index that starts with the topic then looks as good as any other. So a query asks
	// for an order that only the right one has. The order would be ignored for "id = x", so a
	// waiting message is looked up with "id BETWEEN x AND x ORDER BY id".
	useIndexes = "enable_seqscan,off,enable_bitmapscan,off,enable_sort,off,jit,off"

	everywhere = noTimeouts + "," + usualStyles + "," + useIndexes
	alone      = everywhere + "," + noTransactionTimeout + ",plan_cache_mode,force_custom_plan"

	isolatedSettings = "{" + alone + "}"

	// The statements of [DB.Together] cost more to plan than to run, and any arguments get the same plan.
	togetherSettings = "{" + everywhere + "," + noTransactionTimeout + ",plan_cache_mode,force_generic_plan}"

	// BeginWithSettings starts a transaction like an isolated statement's, for work that takes
	// several. It is sent by itself, and must be rewritten for the user's schema.
	BeginWithSettings = Begin + "; SELECT outbox.set_local('" + isolatedSettings + "')"

	// ClaimSettings are for a claim's own statements. A flusher's get the user's back.
	ClaimSettings = "{" + everywhere + ",plan_cache_mode,force_generic_plan}"
)

// impatientSettings are an isolated statement's, with a limit on the wait for a lock.
func impatientSettings(lockWait time.Duration) string {
	return "{" + alone + ",lock_timeout," + strconv.FormatInt(max(lockWait.Milliseconds(), 1), 10) + "}"
}

// FlushSettings hold for all of a claim's transaction, the flusher's part included. The
// server ends it once it has been idle for idleLimit, and for no other reason.
func FlushSettings(idleLimit time.Duration, asyncCommit bool) string {
	settings := "{" + noTransactionTimeout + ",idle_in_transaction_session_timeout," +
		strconv.FormatInt(min(idleLimit.Milliseconds(), math.MaxInt32), 10)
	if asyncCommit {
		settings += ",synchronous_commit,off"
	}
	return settings + "}"
}
