base_dir: /srv/dea # the shape of a file from 2017, with our own keys
domain: Apps.Example.com
local_ip: 10.0.0.5
pool_size: 0
nats_servers:
  - nats://10.0.0.2:4222
  - 10.0.0.3:4222
placement_properties:
  zone: north
logging:
  level: warn
  file: /var/log/dea.log
  syslog: vcap.dea
intervals:
  heartbeat: 2
  advertise: 3
  router_register_in_seconds: 0.5
default_health_check_timeout: 45
evacuation_bail_out_time_in_seconds: 300
evacuation_delay_secs: 12
crash_lifetime_secs: 2h
crash_block_usage_ratio_threshold: 0.7
crash_inode_usage_ratio_threshold: 0.6
directory_server:
  protocol: https
  streaming_timeout: 7
  router_port: 8443
stacks:
  - name: cflinuxfs2
    package_path: /srv/rootfs.tgz
  - name: host
    heroku_stack: heroku-20
    cf_stack: cflinuxfs3
bind_mounts:
  - src_path: /usr
  - src_path: /tmp
    dst_path: /shared/
    mode: rw
post_setup_hook: export A=1
instance:
  memory_to_cpu_share_ratio: 4
  min_cpu_share_limit: 10
  max_cpu_share_limit: 100
  nproc_limit: 99
  disk_inode_limit: 50_000
  bandwidth_limit: &bandwidth {rate: 1, burst: 2}
staging:
  max_staging_duration: 120
  memory_limit_mb: 700
  disk_limit_mb: 800
  disk_inode_limit: 900
  cpu_limit_shares: 64
  bandwidth_limit: *bandwidth
  environment:
    VERSION: 1.10
    EMPTY:
  egress_network_rules:
    - &mirror {protocol: TCP, destination: 10.0.0.9, ports: 443, description: mirror}
    - {<<: *mirror, destination: 10.0.1.0/24, log: yes}
    - {protocol: icmp, destination: 10.0.0.9, type: 8, code: 0}
cc_url: https://staging:secret@cc.internal
service_name: dea
ssl: {port: 8443, key_file: absent.key, cert_file: absent.crt}
hm9000: {listener_uri: "https://hm.internal", key_file: absent.key}
loggregator: {router: "127.0.0.1:3457"}
