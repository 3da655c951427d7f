# Three nodes on one machine. See docs/install.md.
name: tercet

x-node: &node
  image: tercet:0.2.0
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 524288
  secrets: [secret, password]

x-settings: &settings
  TERCET_PEER_LISTEN: 0.0.0.0:25672
  TERCET_SEEDS: n1:25672,n2:25672,n3:25672
  TERCET_SECRET_FILE: /run/secrets/secret
  TERCET_USER: admin
  TERCET_PASSWORD_FILE: /run/secrets/password

services:
  n1:
    <<: *node
    hostname: n1
    environment:
      <<: *settings
      TERCET_PEER_ADVERTISE: n1:25672
      TERCET_AMQP_ADVERTISE: 127.0.0.1:5672
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["n1:/var/lib/tercet"]
  n2:
    <<: *node
    hostname: n2
    environment:
      <<: *settings
      TERCET_PEER_ADVERTISE: n2:25672
      TERCET_AMQP_ADVERTISE: 127.0.0.1:5673
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["n2:/var/lib/tercet"]
  n3:
    <<: *node
    hostname: n3
    environment:
      <<: *settings
      TERCET_PEER_ADVERTISE: n3:25672
      TERCET_AMQP_ADVERTISE: 127.0.0.1:5674
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["n3:/var/lib/tercet"]

volumes:
  n1:
  n2:
  n3:

secrets:
  secret:
    environment: TERCET_SECRET
  password:
    environment: TERCET_PASSWORD
