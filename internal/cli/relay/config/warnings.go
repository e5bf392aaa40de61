package config

import "strings"

// warnOfSlips looks for what is valid, and so cannot be refused, but is rarely what was meant.
func (l *loader) warnOfSlips(route Route) {
	if !route.IsPattern && strings.Contains(route.Topic, "*") {
		l.warn(route.place, `topic %q is one topic with "*" in its name; for many topics use "topic_pattern" or --route-pattern`, route.Topic)
	}
	if route.Destination.urlHasBraces {
		l.warn(route.place, "the URL of %q has {…} in it; %s", route.Topic, urlIsLiteral)
	}
	for _, cp := range route.Destination.Copies {
		for _, db := range l.cfg.Databases {
			if route.RunsOn(db.Name) && l.cfg.routeOf(db.Name, cp.Topic) < 0 {
				l.warn(route.place, "fan_out copies to topic %q, which has no route on database %q; the copies will wait for some other consumer",
					cp.Topic, db.Name)
			}
		}
	}
}
