# Alert rules for Prometheus. They expect one job for each cluster, whose name starts with "tercet".
groups:
  - name: tercet
    rules:
      - alert: TercetQueuesUnavailable
        # A node that is cut off sees no leaders, so the best view counts.
        expr: min by (job) (tercet_groups_leaderless) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Raft groups of {{ $labels.job }} have no leader"
          description: Their queues are stopped. Bring the dead nodes back; see tercetctl status.

      - alert: TercetPublishersBlockedByDisk
        expr: rabbitmq_alarms_free_disk_space_watermark{job=~"tercet.*"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of disk space"
          description: Every node blocks its publishers. Free some space, or let consumers catch up.

      - alert: TercetPublishersBlockedByMemory
        expr: rabbitmq_alarms_memory_used_watermark{job=~"tercet.*"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has reached max-memory"
          description: It blocks its publishers. Raise max-memory, or spread the clients.

      - alert: TercetMemberDead
        expr: max by (job, member) (tercet_member_status{status="dead"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is dead, or cut off from another node"
          description: Start it again, even on an empty disk, or use tercetctl member remove.

      - alert: TercetNodeNotServing
        expr: tercet_node_serving == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no clients"
          description: It is drained, cut off, removed or waiting to join. Its log says which.

      - alert: TercetScrapeFailing
        expr: up{job=~"tercet.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Check the node, and that the job's user has the tag monitoring.

      - alert: TercetReplicaBehind
        expr: tercet_replicas_behind > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} replicas that do not catch up"
          description: Stop no other node meanwhile. Check its disk and its network.

      - alert: TercetFrequentElections
        # A restart costs each group that the node leads two elections.
        expr: sum by (job) (increase(tercet_elections_won_total[15m])) > 5 * max by (job) (tercet_groups)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leaders of {{ $labels.job }} keep changing"
          description: Look for a node that stalls or restarts, and for packet loss.

      - alert: TercetSlowCommits
        expr: histogram_quantile(0.99, rate(tercet_commit_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} are slow"
          description: Confirms wait for them. Check the disks of all nodes, and the network.

      - alert: TercetSlowDisk
        expr: histogram_quantile(0.99, rate(tercet_log_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow to sync"
          description: Check what else uses the disk, and whether it is throttled.

      - alert: TercetDataDamaged
        expr: increase(tercet_pages_mended_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has mended damaged messages from another node"
          description: Nothing is lost, but its disk may be failing. Its log has the details.

      - alert: TercetDiskFilling
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes{job=~"tercet.*"}[1h], 4 * 3600)
          < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will be out of disk space within four hours"
          description: Look for a queue that grows, with tercetctl queues.

      - alert: TercetFileDescriptorsLow
        expr: rabbitmq_process_open_fds{job=~"tercet.*"} / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files"
          description: It will turn clients away. Look for one that leaks connections.

      - alert: TercetMessagesUnroutable
        expr: >-
          sum by (job)
          (increase(rabbitmq_global_messages_unroutable_dropped_total{job=~"tercet.*"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} drops messages that no queue is bound for"
          description: Check the bindings, and the publishers' routing keys.
