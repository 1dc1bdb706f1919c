#include "find-a-hang_1.inc"
#include "find-a-hang_2.inc"
