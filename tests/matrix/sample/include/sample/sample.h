#pragma once

extern "C" int built_major();
