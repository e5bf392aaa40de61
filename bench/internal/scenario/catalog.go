package scenario

import (
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/bench/internal/report"
)

// These are also the baselines of other scenarios.
var (
	topRate     = measurement{"e2e-1x1", everyone, endToEnd(1, 1, poolsTx)}
	sharedDrain = measurement{"drain-shared", everyone, drain(false, 0)}
	whenIdle    = measurement{"latency", everyone, idleLatency}
)

// All is every scenario, in the order of the table.
var All = []Scenario{
	{
		Name: "add",
		measurements: []measurement{
			{"add-1", everyone, add(32, 1, poolsTx)},
			{"add-1" + begun, onlyOurs, add(32, 1, clientsTx)},
			{"add-100", everyone, add(8, 100, poolsTx)},
			{"add-100" + begun, onlyOurs, add(8, 100, clientsTx)},
		},
		Rows: slices.Concat(
			bothWays(rate("Add, 32 producers, 1 per transaction", "add-1", report.TimesBestPeer(1.8))),
			bothWays(rate("Add, 8 producers, 100 per transaction", "add-100", report.TimesBestPeer(1.8))),
			[]report.Row{wal("WAL to add, 100 per transaction", "add-100")},
		),
	},
	{
		Name: "add-cost",
		measurements: []measurement{
			{"add-cost-1", onlyOurs, addCost(addShape{producers: 32, perTx: 1})},
			{"add-cost-3", onlyOurs, addCost(addShape{producers: 32, perTx: 3, apart: true})},
			{"add-cost-100", onlyOurs, addCost(addShape{producers: 8, perTx: 100})},
			{"add-cost-far", onlyOurs, addCost(addShape{producers: 1, perTx: 1, roundTrip: time.Millisecond})},
			{"add-cost-sql", onlyOurs, sqlAddCost},
		},
		Rows: []report.Row{
			byWay("32 producers, 1 per transaction", "add-cost-1", report.WayTimes(report.Begin, 1.05, report.Raw), report.WayTimes(report.Ordinary, 0.92, report.Raw)),
			byWay("32 producers, 3 topics per transaction", "add-cost-3", report.WayTimes(report.Begin, 1.25, report.Raw)),
			byWay("8 producers, 100 per transaction", "add-cost-100", report.WayTimes(report.Ordinary, 0.85, report.Raw)),
			byWay("One producer, 1 ms from the server", "add-cost-far", report.WayTimes(report.Begin, 0.9, report.NoOutbox)),
			rate("32 producers, a raw INSERT and no consumer", "add-cost-sql.raw"),
			rate("The same with `add_message` and a subscriber", "add-cost-sql.function", report.TimesOwn(0.7, "add-cost-sql.raw", "a raw INSERT")),
		},
	},
	{
		Name: "e2e",
		measurements: []measurement{
			topRate,
			{topRate.name + begun, onlyOurs, endToEnd(1, 1, clientsTx)},
			{"e2e-10x1", everyone, endToEnd(10, 1, poolsTx)},
			{"e2e-10x1" + begun, onlyOurs, endToEnd(10, 1, clientsTx)},
			{"e2e-1x10", everyone, endToEnd(1, 10, poolsTx)},
			{"e2e-1x10" + begun, onlyOurs, endToEnd(1, 10, clientsTx)},
			{"e2e-10x10", everyone, endToEnd(10, 10, poolsTx)},
			{"e2e-10x10" + begun, onlyOurs, endToEnd(10, 10, clientsTx)},
		},
		Rows: slices.Concat(
			bothWays(withLatency(rate("End to end, 1 per transaction, 1 topic", "e2e-1x1", report.TimesBestPeer(2)))),
			bothWays(withLatency(rate("End to end, 10 per transaction, 1 topic", "e2e-10x1", report.TimesBestPeer(2)))),
			bothWays(withLatency(rate("End to end, 1 per transaction, 10 topics", "e2e-1x10", report.TimesBestPeer(2)))),
			bothWays(withLatency(rate("End to end, 10 per transaction, 10 topics", "e2e-10x10", report.TimesBestPeer(2)))),
			[]report.Row{wal("WAL end to end, 1 per transaction", "e2e-1x1")},
		),
	},
	{
		Name:         "drain",
		measurements: []measurement{sharedDrain, {"drain-exclusive", ifExclusive, drain(true, 0)}},
		Rows: []report.Row{
			race("Drain 1M, shared", "drain-shared", report.TimesBestPeer(2), report.TimesRaw(0.85)),
			orElse("drain-shared", race("Drain 1M, exclusive", "drain-exclusive", report.TimesBestPeer(2), report.TimesRaw(0.85))),
			wal("WAL to drain, shared", "drain-shared"),
			orElse("drain-shared.wal", wal("WAL to drain, exclusive", "drain-exclusive")),
		},
	},
	{
		Name: "keys",
		measurements: []measurement{
			{sharedDrain.name, onlyOurs, sharedDrain.measure},
			{"drain-many-keys", onlyOurs, drain(false, 10_000)},
			{"drain-one-key", onlyOurs, drain(false, 1)},
		},
		Rows: []report.Row{
			rate("Drain 1M, 10,000 keys", "drain-many-keys", report.TimesOwn(0.75, "drain-shared", "a drain with no keys")),
			rate("Drain 1M, one key", "drain-one-key", report.TimesOwn(0.6, "drain-shared", "a drain with no keys")),
		},
	},
	{
		Name:         "latency",
		measurements: []measurement{whenIdle},
		Rows: []report.Row{
			charted(cost("Idle latency, commit to flush, p50", "latency.p50", "ms", report.TimesRaw(1.5))),
			charted(cost("Idle latency, commit to flush, p99", "latency.p99", "ms")),
		},
	},
	{
		Name:  "load",
		first: &topRate,
		measurements: []measurement{
			{whenIdle.name, onlyOurs, whenIdle.measure},
			{"load", everyone, latencyUnderLoad(0)},
			{"load-keyed", onlyOurs, latencyUnderLoad(busyKeys)},
			{"load-pattern", onlyOurs, tenantsUnderLoad},
		},
		Rows: []report.Row{
			{Label: "Offered a quarter of pgoutbox's top rate", Metric: "load", Unit: "msg/s", Compared: true, Describes: true},
			charted(cost("At that rate, commit to flush, p50", "load.p50", "ms", report.TimesOwn(2.5, "latency.p50", "idle"))),
			charted(cost("At that rate, commit to flush, p99", "load.p99", "ms", report.TimesBestPeer(1))),
			orElse("load.p50", compared(cost("At that rate with keys, p50", "load-keyed.p50", "ms", report.TimesOwn(3.5, "latency.p50", "idle")))),
			orElse("load.p99", compared(cost("At that rate with keys, p99", "load-keyed.p99", "ms", report.TimesBestPeer(1)))),
			cost("A quarter of the top rate with keys, one pattern over 1,000 topics, p50", "load-pattern.p50", "ms"),
			cost("A quarter of the top rate with keys, one pattern over 1,000 topics, p99", "load-pattern.p99", "ms"),
		},
	},
	{
		Name: "neighbours",
		measurements: []measurement{
			{"neighbours-none", ifEach, neighbours(trouble{})},
			{"neighbours-failing-1", ifEach, neighbours(trouble{keys: 1})},
			{"neighbours-failing-100", ifEach, neighbours(trouble{keys: 100})},
			{"neighbours-failing-10000", ifEach, neighbours(trouble{keys: 10_000})},
			{"neighbours-slow", ifEach, neighbours(trouble{keys: slowKeys, slow: true})},
		},
		Rows: slices.Concat(
			besideRiver(
				cost("Healthy keys alone, p50", "neighbours-none.p50", "ms"),
				cost("Healthy keys alone, p99", "neighbours-none.p99", "ms"),
			),
			beside("1 failing key", "neighbours-failing-1", "failed calls"),
			beside("100 failing keys", "neighbours-failing-100", "failed calls"),
			beside("10,000 failing keys", "neighbours-failing-10000", "failed calls"),
			beside("50 keys that take 2 s", "neighbours-slow", "slow calls"),
		),
	},
	{
		Name:         "delay",
		measurements: []measurement{{"delay", onlyOurs, delayedLateness}},
		Rows:         []report.Row{cost("Worst lateness of a delayed message, polling every 60 s", "delay", "ms", report.Absolute(250))},
	},
	{
		Name:         "parallel",
		measurements: []measurement{{"parallel-1", onlyOurs, slowFlushers(1)}, {"parallel-8", onlyOurs, slowFlushers(8)}},
		Rows: []report.Row{
			rate("1,000 keys, 5 ms per message, 1 consumer", "parallel-1"),
			rate("1,000 keys, 5 ms per message, 8 consumers", "parallel-8", report.TimesOwn(6, "parallel-1", "one consumer")),
		},
	},
	{
		Name: "topics",
		measurements: []measurement{
			{"topics-1", onlyOurs, busyTopics(1, false)},
			{"topics-100", onlyOurs, busyTopics(100, false)},
			{"topics-10000", onlyOurs, busyTopics(100, true)},
			{"topics-idle", onlyOurs, idleQueries},
		},
		Rows: []report.Row{
			withLatency(rate("End to end, one busy subscription", "topics-1")),
			withLatency(rate("End to end, 100 busy subscriptions", "topics-100", report.TimesOwn(0.6, "topics-1", "one subscription"))),
			withLatency(rate("The same among 10,000 topics and 1,000 idle subscriptions", "topics-10000", report.TimesOwn(0.7, "topics-100", "the 100 alone"))),
			cost("1,000 idle subscriptions, queries", "topics-idle", "statements per poll", report.Absolute(10)),
		},
	},
	{
		Name: "pattern",
		measurements: []measurement{
			{"pattern-1", onlyOurs, busyTenants(1, 0)},
			{"pattern-1000", onlyOurs, busyTenants(1000, 0)},
			{"pattern-10000", onlyOurs, busyTenants(10_000, 0)},
			{"pattern-keyed-1", onlyOurs, busyTenants(1, busyKeys)},
			{"pattern-keyed-1000", onlyOurs, busyTenants(1000, busyKeys)},
			{"pattern-keyed-10000", onlyOurs, busyTenants(10_000, busyKeys)},
		},
		Rows: slices.Concat(underPattern("", "pattern", 0.85), underPattern(" with keys", "pattern-keyed", 0.7)),
	},
	{
		Name:         "pattern-idle",
		Once:         true,
		measurements: []measurement{{"pattern-idle", onlyOurs, idleTenants}},
		Rows: []report.Row{
			cost("100,000 idle topics under a pattern", "pattern-idle.goroutines", "goroutines", report.Absolute(100)),
			cost("100,000 idle topics under a pattern, heap", "pattern-idle.heap", "MiB", report.Absolute(64)),
			cost("100,000 idle topics under a pattern, queries", "pattern-idle.statements", "statements per poll", report.Absolute(10)),
		},
	},
	{
		Name:         "small-claim",
		measurements: []measurement{{"small-claim", onlyOurs, smallClaims}},
		Rows: []report.Row{
			cost("A claim of two messages in raw SQL", "small-claim.bare", "ms"),
			cost("A claim of two messages", "small-claim.unkeyed", "ms", report.TimesOwn(1.5, "small-claim.bare", "raw SQL")),
			cost("A claim of two messages with keys", "small-claim.keyed", "ms", report.TimesOwn(2, "small-claim.bare", "raw SQL")),
		},
	},
	{
		Name:         "open-producer",
		measurements: []measurement{{"open-producer", onlyOurs, openProducer}},
		Rows: []report.Row{
			cost("A claim of two in a clean database", "open-producer.clean", "ms"),
			cost("The same behind an open producer and 300,000 delivered rows", "open-producer.behind", "ms",
				report.TimesOwn(2, "open-producer.clean", "in a clean database")),
		},
	},
	{
		Name:         "snapshot",
		measurements: []measurement{{"snapshot", onlyOurs, oldSnapshot}},
		Rows: []report.Row{
			rate("Old snapshot held, first tenth of 2M", "snapshot.first"),
			rate("Old snapshot held, last tenth of 2M", "snapshot.last", report.TimesOwn(0.9, "snapshot.first", "the first tenth")),
			cost("A claim of 1,000 before the snapshot", "snapshot.clean-claim", "ms"),
			cost("A claim of 1,000 in the last tenth", "snapshot.claim", "ms", report.TimesOwn(2, "snapshot.clean-claim", "before the snapshot")),
			cost("A new client's first claim, behind the 2M dead rows", "snapshot.new-client", "ms"),
		},
	},
	{
		Name: "backlog",
		measurements: []measurement{
			{"claim-1m", onlyOurs, claimFrom(func(e *Env) backlog { return backlog{ready: e.million()} })},
			{"claim-10m", onlyOurs, claimFromLarge},
			{"claim-alone", onlyOurs, claimFrom(func(e *Env) backlog { return backlog{ready: e.claimedMessages()} })},
			{"claim-other-topic", onlyOurs, claimFrom(func(e *Env) backlog {
				return backlog{ready: e.claimedMessages(), otherTopic: e.million()}
			})},
			{"claim-delayed", onlyOurs, claimFrom(func(e *Env) backlog {
				return backlog{ready: e.claimedMessages(), delayed: e.million()}
			})},
		},
		Rows: []report.Row{
			cost("A claim of 1,000, backlog of 1M", "claim-1m", "ms"),
			cost("A claim of 1,000, backlog of 10M", "claim-10m", "ms", report.TimesOwn(1.3, "claim-1m", "with 1M")),
			cost("A claim of 1,000, backlog of 60,000", "claim-alone", "ms"),
			cost("The same beside another topic's 1M", "claim-other-topic", "ms", report.TimesOwn(1.3, "claim-alone", "without them")),
			cost("The same beside 1M delayed messages", "claim-delayed", "ms", report.TimesOwn(1.3, "claim-alone", "without them")),
		},
	},
	{
		Name:         "stats",
		measurements: []measurement{{"stats", onlyOurs, statsOfLarge}},
		Rows:         []report.Row{cost("`Stats` with 10M messages", "stats", "ms", report.Absolute(1000))},
	},
	{
		Name: "memory",
		measurements: []measurement{
			{"memory-1m", onlyOurs, memoryOfDrain},
			{"memory-10m", onlyOurs, memoryOfLarge},
			{"memory-big-payloads", onlyOurs, memoryOfBigPayloads},
		},
		Rows: []report.Row{
			cost("Peak memory, draining 1M", "memory-1m", "MiB", report.Absolute(64)),
			cost("Peak memory, draining from 10M", "memory-10m", "MiB", report.TimesOwn(1.2, "memory-1m", "with 1M")),
			cost("Peak memory, 1,000 payloads of 1 MiB", "memory-big-payloads", "MiB", report.Absolute(150)),
			cost("Allocations, draining 1M", "memory-1m.allocs", "per message", report.Absolute(3)),
		},
	},
	{
		Name:         "steady",
		Long:         true,
		Once:         true,
		measurements: []measurement{{"steady", onlyOurs, steady}},
		Rows: []report.Row{
			withLatency(rate("10 minutes, offered 10,000 a second", "steady")),
			cost("Table and index after the 10 minutes", "steady.size", "MiB"),
			cost("Table and index at their largest", "steady.peak", "MiB"),
		},
	},
}

// headlines labels the rows of the short table, by metric.
var headlines = map[string]string{
	"add-1":           "Add, 1 message per transaction, on pgx's transaction",
	"add-1" + begun:   "The same, with pgoutbox's `Begin`",
	"add-100":         "Add, 100 messages per transaction",
	"e2e-1x1" + begun: "Add and deliver, 1 per transaction, with `Begin`",
	"drain-shared":    "Deliver a backlog",
	"latency.p50":     "Median time from commit to handler, when idle",
}

// Rows returns the rows of the scenarios, in order.
func Rows(scenarios []Scenario) []report.Row {
	var rows []report.Row
	for _, s := range scenarios {
		for _, row := range s.Rows {
			row.Scenario, row.Headline = s.Name, headlines[row.Metric]
			rows = append(rows, row)
		}
	}
	return rows
}

func rate(label, metric string, targets ...report.Target) report.Row {
	return report.Row{Label: label, Metric: metric, Unit: "msg/s", Targets: targets}
}

func cost(label, metric, unit string, targets ...report.Target) report.Row {
	return report.Row{Label: label, Metric: metric, Unit: unit, Cost: true, Targets: targets}
}

// race is a rate that every contender runs.
func race(label, metric string, targets ...report.Target) report.Row {
	return charted(rate(label, metric, targets...))
}

// begun ends the name of a measurement whose producers use pgoutbox's Begin.
const begun = "-begin"

// bothWays is a rate that every contender runs, and then the same with pgoutbox's
// producers using Begin. The others' figures are repeated there.
func bothWays(row report.Row) []report.Row {
	throughBegin := orElse(row.Metric, charted(row))
	throughBegin.Label, throughBegin.Metric = row.Label+", through `Begin`", row.Metric+begun
	throughBegin.Targets = []report.Target{report.TimesBestPeer(1)}
	return []report.Row{compared(row), throughBegin}
}

func byWay(label, measurement string, targets ...report.Target) report.Row {
	row := rate(label, measurement, targets...)
	row.ByWay = true
	return row
}

func wal(label, measurement string) report.Row {
	return compared(cost(label, measurement+".wal", "bytes per message"))
}

// underPattern is the rows for one topic, and for many that must reach a share of its rate.
func underPattern(kind, measurement string, share float64) []report.Row {
	target := report.TimesOwn(share, measurement+"-1", "one topic")
	return []report.Row{
		withLatency(rate("End to end"+kind+", one topic", measurement+"-1")),
		withLatency(rate("End to end"+kind+", one pattern over 1,000 topics", measurement+"-1000", target)),
		withLatency(rate("End to end"+kind+", one pattern over 10,000 topics", measurement+"-10000", target)),
	}
}

// beside is the rows for healthy keys beside troubled ones: their latency, and how much trouble there was.
func beside(troubled, measurement, calls string) []report.Row {
	label := "Beside " + troubled
	target := report.TimesOwn(2, "neighbours-none.p99", "alone").OrAbsolute(milliseconds(detachAfter))
	return besideRiver(
		cost(label+", p50", measurement+".p50", "ms"),
		cost(label+", p99", measurement+".p99", "ms", target),
		report.Row{Label: label + ", meanwhile", Metric: measurement + ".calls", Unit: calls, Describes: true},
	)
}

func besideRiver(rows ...report.Row) []report.Row {
	for i := range rows {
		rows[i].BesideRiver = true
	}
	return rows
}

func withLatency(row report.Row) report.Row {
	row.WithLatency = true
	return row
}

func compared(row report.Row) report.Row {
	row.Compared = true
	return row
}

func charted(row report.Row) report.Row {
	row.Compared, row.Charted = true, true
	return row
}

func orElse(metric string, row report.Row) report.Row {
	row.Fallback = metric
	return row
}
