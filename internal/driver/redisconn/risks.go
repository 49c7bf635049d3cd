package redisconn

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// The values of the URL option accept_risk.
const (
	evictionRisk = "eviction"
	noAOFRisk    = "no-aof"
)

// risk is a server setting that loses confirmed writes in ordinary operation.
type risk struct{ name, explanation string }

// risksOf needs only the answer to INFO, since managed servers forbid CONFIG.
func risksOf(info string) (risks []risk) {
	// The volatile-* policies are safe, because nothing that must last has an expiry.
	if policy := infoField(info, "maxmemory_policy"); strings.HasPrefix(policy, "allkeys-") {
		risks = append(risks, risk{evictionRisk, "Redis has maxmemory-policy " + policy + " and deletes queues and sagas when its memory is full; set maxmemory-policy noeviction."})
	}
	if infoField(info, "aof_enabled") == "0" {
		risks = append(risks, risk{noAOFRisk, "Redis has no append-only file and loses everything since its last snapshot in a crash; set appendonly yes and appendfsync always."})
	}
	return risks
}

func refuseRisks(info string, accepted []string) error {
	var names, explanations []string
	for _, r := range risksOf(info) {
		if !slices.Contains(accepted, r.name) {
			names, explanations = append(names, r.name), append(explanations, r.explanation)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("%s To use the server as it is, add accept_risk=%s to the URL", strings.Join(explanations, " "), strings.Join(names, ","))
}

// Warnings names the settings of any primary that can lose data. That includes the
// risks that the URL accepts, and those of a server that was changed since Open.
func (c *Conn) Warnings(ctx context.Context) ([]string, error) {
	var warnings []string
	err := c.eachNode(ctx, func(ctx context.Context, node *redis.Client) error {
		info, err := node.Info(ctx).Result()
		if isForbidden(err) {
			warnings = append(warnings, "Redis does not tell whether it evicts keys or keeps an append-only file; allow INFO, or check maxmemory-policy and appendonly yourself.")
			return nil
		} else if err != nil {
			return err
		}
		for _, r := range risksOf(info) {
			warnings = append(warnings, r.explanation)
		}
		// Only CONFIG tells how the file is flushed. Where it is forbidden, the map is empty.
		switch config := node.ConfigGet(ctx, "*appendfsync*").Val(); {
		case infoField(info, "aof_enabled") == "0":
		case config["appendfsync"] != "" && config["appendfsync"] != "always":
			warnings = append(warnings, "Redis has appendfsync "+config["appendfsync"]+" and can lose its latest writes in a crash; set appendfsync always.")
		case config["no-appendfsync-on-rewrite"] == "yes":
			warnings = append(warnings, "Redis does not flush while it rewrites its append-only file and can lose those writes in a crash; set no-appendfsync-on-rewrite no.")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(warnings)
	return slices.Compact(warnings), nil
}

func isForbidden(err error) bool {
	return redis.HasErrorPrefix(err, "NOPERM") || redis.HasErrorPrefix(err, "unknown command")
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
