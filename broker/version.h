/* broker/version.h: the release, as told to operators and to clients. */
#pragma once

#define TERCET_VERSION "0.2.0"
/* The level of RabbitMQ's API that we answer to, which tools test. */
#define RABBITMQ_VERSION "4.2.0"
