"""`make bench`: times a matrix of workloads on Tercet, beside RabbitMQ and Redis."""
