#pragma once

extern "C" int built_major();
extern "C" int built_minor();
