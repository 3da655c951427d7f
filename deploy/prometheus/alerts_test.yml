# For `promtool test rules`. In each case one series must raise the alert, and the others must not.
rule_files: [alerts.yml]
tests:
  - name: losing a majority is critical, and losing a minority is not
    interval: 1m
    input_series:
      - {series: 'tercet_groups_leaderless{job="tercet-a", instance="n1"}', values: 0 7 0 7x5}
      - {series: 'tercet_groups_leaderless{job="tercet-b", instance="n1"}', values: 7x8}
      - {series: 'tercet_groups_leaderless{job="tercet-b", instance="n2"}', values: 0x8}
      - {series: 'tercet_member_status{job="tercet-b", instance="n2", member="n1", status="dead"}', values: 0 0 1x6}
      - {series: 'tercet_member_status{job="tercet-b", instance="n2", member="n3", status="dead"}', values: 0 1 0x6}
      - {series: 'tercet_member_status{job="tercet-b", instance="n2", member="n3", status="alive"}', values: 1 0 1x6}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
    alert_rule_test:
      - alertname: TercetQueuesUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: tercet-a}
            exp_annotations:
              summary: 7 Raft groups of tercet-a have no leader
              description: Their queues are stopped. Bring the dead nodes back; see tercetctl status.
      - alertname: TercetMemberDead
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: tercet-b, member: n1}
            exp_annotations:
              summary: n1 is dead, or cut off from another node
              description: Start it again, even on an empty disk, or use tercetctl member remove.

  - name: each trouble of one node raises its alert, and a sound node or a RabbitMQ none
    interval: 1m
    input_series:
      - {series: 'up{job="tercet", instance="bad"}', values: 0x60}
      - {series: 'up{job="tercet", instance="good"}', values: 1x58 0 0}
      - {series: 'up{job="rabbitmq", instance="other"}', values: 0x60}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="tercet", instance="bad"}', values: 0x59 1}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="tercet", instance="good"}', values: 0x60}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="tercet", instance="bad"}', values: 1x60}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="tercet", instance="good"}', values: 0x59 1}
      - {series: 'tercet_node_serving{job="tercet", instance="bad"}', values: 0x60}
      - {series: 'tercet_node_serving{job="tercet", instance="good"}', values: 1x50 0x9}
      - {series: 'tercet_replicas_behind{job="tercet", instance="bad"}', values: 2x60}
      - {series: 'tercet_replicas_behind{job="tercet", instance="good"}', values: 0x50 2x9}
      - {series: 'rabbitmq_disk_space_available_bytes{job="tercet", instance="bad"}', values: 3000-10x60}
      - {series: 'rabbitmq_disk_space_available_bytes{job="tercet", instance="good"}', values: 3000-1x60}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="tercet", instance="bad"}', values: 500x60}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="tercet", instance="good"}', values: 500x60}
      - {series: 'tercet_pages_mended_total{job="tercet", instance="bad"}', values: 0x30 1x29}
      - {series: 'tercet_pages_mended_total{job="tercet", instance="good"}', values: 3x60}
      - {series: 'rabbitmq_process_open_fds{job="tercet", instance="bad"}', values: 900x60}
      - {series: 'rabbitmq_process_open_fds{job="tercet", instance="good"}', values: 700x60}
      - {series: 'rabbitmq_process_max_fds{job="tercet", instance="bad"}', values: 1000x60}
      - {series: 'rabbitmq_process_max_fds{job="tercet", instance="good"}', values: 1000x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="bad", le="0.25"}', values: 0+900x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="bad", le="0.5"}', values: 0+1000x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="good", le="0.25"}', values: 0+995x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="good", le="0.5"}', values: 0+1000x60}
      - {series: 'tercet_commit_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="bad", le="0.1"}', values: 0+900x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="bad", le="0.25"}', values: 0+1000x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="good", le="0.1"}', values: 0+995x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="good", le="0.25"}', values: 0+1000x60}
      - {series: 'tercet_log_sync_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="TercetScrapeFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetPublishersBlockedByDisk", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetPublishersBlockedByMemory", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetNodeNotServing", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetReplicaBehind", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetDiskFilling", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetFileDescriptorsLow", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetSlowCommits", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetDataDamaged", instance="bad"}', value: 1}
          - {labels: '{alertname="TercetSlowDisk", instance="bad"}', value: 1}

  - name: a rolling restart and an old loss pass, while flapping and a present loss do not
    interval: 1m
    input_series:
      - {series: 'tercet_groups{job="tercet-bad"}', values: 7x30}
      - {series: 'tercet_groups{job="tercet-good"}', values: 7x30}
      - {series: 'tercet_elections_won_total{job="tercet-bad"}', values: 0+3x30}
      - {series: 'tercet_elections_won_total{job="tercet-good"}', values: 7x17 12 17 22x10}
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="tercet-bad"}', values: 0x28 1 1}
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="tercet-good"}', values: 0 5x29}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TercetFrequentElections", job="tercet-bad"}', value: 1}
          - {labels: '{alertname="TercetMessagesUnroutable", job="tercet-bad"}', value: 1}
