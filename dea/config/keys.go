package config

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	maxCPUShares = 262_144 // the kernel's
	minInterval  = 10 * time.Millisecond
)

// keys is every key of dea.yml, bound to its field.
func (c *Config) keys() reader {
	var (
		noWarden    = ignored("containers run without Warden")
		noRuby      = ignored("staging runs without the Ruby driver")
		noHTTPSAPI  = ignored("the agent is commanded over NATS, and has no HTTPS API")
		noBandwidth = ignored("bandwidth is not limited")
	)
	var bailOutTime, evacuationDelay time.Duration
	return section(keys{
		"base_dir":     hostPath(&c.BaseDir),
		"nats_servers": list(natsServer(&c.NATSServers)),
		"nats_uri":     natsServer(&c.NATSServers),
		"local_ip":     localIP(&c.LocalIP),
		"domain":       domain(&c.Domain),
		"name":         nodeName(&c.Name),
		"labels":       labels(&c.Labels),
		"health":       c.Health.keys(),
		"index":        integer(&c.Index, 0, 1<<20),
		"pid_filename": hostPath(&c.PIDFilename),
		"pool_size":    integer(&c.PoolSize, 0, 2000),
		"logging":      c.Logging.keys(),
		"stacks":       list(stackSpec(&c.Stacks)),
		"bind_mounts":  list(bindMount(&c.BindMounts)),

		"placement_properties": section(keys{"zone": text(&c.Zone)}),
		"only_production_apps": boolean(&c.OnlyProductionApps),
		"status": section(keys{
			"port":     port(&c.Status.Port),
			"user":     text(&c.Status.User),
			"password": text(&c.Status.Password),
		}),
		"directory_server": section(keys{
			"v1_port":           port(&c.DirectoryServer.V1Port),
			"v2_port":           port(&c.DirectoryServer.V2Port),
			"router_port":       port(&c.DirectoryServer.RouterPort),
			"protocol":          oneOf(&c.DirectoryServer.Protocol, map[string]string{"http": "http", "https": "https"}),
			"streaming_timeout": seconds(&c.DirectoryServer.StreamingTimeout, 0),
			"file_api_port":     ignored("the directory server runs in the agent's own process"),
			"logging": func(v value) error {
				own := Default().Logging
				c.DirectoryServer.Logging = &own
				return own.keys()(v)
			},
		}),
		"resources": section(keys{
			"memory_mb":                positive(&c.Resources.MemoryMB),
			"disk_mb":                  positive(&c.Resources.DiskMB),
			"memory_overcommit_factor": number(&c.Resources.MemoryOvercommitFactor, 0.01, 1000),
			"disk_overcommit_factor":   number(&c.Resources.DiskOvercommitFactor, 0.01, 1000),
			"num_instances":            ignored("memory and disk limit the number of instances"),
		}),
		"intervals": section(keys{
			"heartbeat":                  seconds(&c.Intervals.Heartbeat, minInterval),
			"advertise":                  seconds(&c.Intervals.Advertise, minInterval),
			"router_register_in_seconds": seconds(&c.Intervals.RouterRegister, minInterval),
		}),
		"instance": section(keys{
			"memory_to_cpu_share_ratio": positive(&c.Instance.MemoryToCPUShareRatio),
			"min_cpu_share_limit":       integer(&c.Instance.MinCPUShares, 1, maxCPUShares),
			"max_cpu_share_limit":       integer(&c.Instance.MaxCPUShares, 1, maxCPUShares),
			"nproc_limit":               integer(&c.Instance.Processes, 1, 1<<22),
			"disk_inode_limit":          positive(&c.Instance.Inodes),
			"bandwidth_limit":           noBandwidth,
			"cpu_limit_shares":          ignored("an instance's shares follow its memory: set memory_to_cpu_share_ratio"),
		}).then(c.Instance.check),
		"staging": section(keys{
			"enabled":              boolean(&c.Staging.Enabled),
			"max_staging_duration": seconds(&c.Staging.Timeout, minInterval),
			"memory_limit_mb":      positive(&c.Staging.MemoryMB),
			"disk_limit_mb":        positive(&c.Staging.DiskMB),
			"disk_inode_limit":     positive(&c.Staging.Inodes),
			"cpu_limit_shares":     integer(&c.Staging.CPUShares, 1, maxCPUShares),
			"environment":          environment(&c.Staging.Environment),
			"certificates":         list(certificates(&c.Staging.Certificates)),
			"egress_network_rules": list(egressRule(&c.Staging.Egress)).then(c.Staging.checkEgress),
			"platform_config":      noRuby,
			"bandwidth_limit":      noBandwidth,
		}),
		"hooks": section(keys{
			"before_start": script(&c.Hooks.BeforeStart),
			"after_start":  script(&c.Hooks.AfterStart),
			"before_stop":  script(&c.Hooks.BeforeStop),
			"after_stop":   script(&c.Hooks.AfterStop),
		}),
		"post_setup_hook": text(&c.Hooks.PostSetup),

		"default_health_check_timeout":        seconds(&c.DefaultHealthCheckTimeout, minInterval),
		"evacuation_bail_out_time_in_seconds": seconds(&bailOutTime, minInterval),
		"evacuation_delay_secs":               seconds(&evacuationDelay, minInterval),
		"crash_lifetime_secs":                 seconds(&c.CrashLifetime, 0),
		"crash_block_usage_ratio_threshold":   number(&c.CrashBlockUsageRatioThreshold, 0, 1),
		"crash_inode_usage_ratio_threshold":   number(&c.CrashInodeUsageRatioThreshold, 0, 1),

		"warden_socket": noWarden,
		"dea_ruby":      noRuby,
		"ssl":           noHTTPSAPI,
		"service_name":  noHTTPSAPI,
		"cc_url":        noHTTPSAPI,
		"hm9000":        ignored("heartbeats go over NATS"),
		"loggregator":   ignored("logs are read through the directory server"),
		"local_route":   ignored("set local_ip to choose the agent's address"),

		"maximum_health_check_timeout": ignored("its name is now default_health_check_timeout"),
	}).then(func() error {
		c.EvacuationTimeout = cmp.Or(bailOutTime, evacuationDelay, c.EvacuationTimeout)
		c.Zone = cmp.Or(c.Zone, Default().Zone)
		// In the original, 0 means the default.
		c.DirectoryServer.StreamingTimeout = cmp.Or(c.DirectoryServer.StreamingTimeout, Default().DirectoryServer.StreamingTimeout)
		return nil
	})
}

func (l *Logging) keys() reader {
	return section(keys{
		"level":  oneOf(&l.Level, levels),
		"file":   hostPath(&l.File),
		"syslog": text(&l.Syslog),
	})
}

func (i *Instance) check() error {
	if i.MinCPUShares > i.MaxCPUShares {
		return fmt.Errorf("min_cpu_share_limit (%d) is above max_cpu_share_limit (%d)", i.MinCPUShares, i.MaxCPUShares)
	}
	return nil
}

func missing(key string) error { return errors.New(key + " is missing") }
