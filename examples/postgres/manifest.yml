# First: dea service create jobs-db   (it asks for a URL such as postgres://jobs:PASSWORD@localhost/jobs)
applications:
- name: jobs
  memory: 128M
  health-check-type: http
  services: [jobs-db]
  processes:
  - {type: worker, instances: 1, memory: 128M}
