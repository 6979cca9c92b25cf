# The shape of a file from 2013.
---
base_dir: /srv/dea
index: 3
pid_filename: /run/dea.pid
nats_uri: nats://dea:secret@10.0.0.2:4222/
local_route: 10.0.0.1
warden_socket: /run/warden.sock
dea_ruby: /opt/ruby/bin/ruby
only_production_apps: true
evacuation_delay_secs: 12
stacks: [lucid64]
logging: {level: debug2}
status: {port: 8090, user: ops, password: 0123}
resources: {memory_mb: 6000, memory_overcommit_factor: 1.5, disk_mb: 9000, disk_overcommit_factor: 3, num_instances: 40}
directory_server:
  v1_port: 7001
  v2_port: 7002
  file_api_port: 7003
  streaming_timeout: 0
  logging:
    level: error
staging:
  enabled: false
  platform_config:
    cache: /srv/gems
  environment:
    PATH: /opt/ruby/bin
    BUILDPACK_CACHE: /srv/cache
