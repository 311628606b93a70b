#pragma once

void traffic(void);
