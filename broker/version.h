/* broker/version.h: the release, as told to operators and to clients. */
#pragma once

#define TERCET_VERSION "0.2.0"
