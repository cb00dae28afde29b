#pragma once

#define UNSPOOL_API __attribute__((visibility("default")))
