#include "readme_1.inc"
