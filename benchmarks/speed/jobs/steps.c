/* Steps the exported loop as many times as the argument says, on changing measurements. */
#include <stdlib.h>

#include "ctl.h"

int main(int count, char **arguments)
{
    ctl_real y[CTL_MEASURED] = {0}, u[CTL_INPUTS];
    ctl_state state;
    long step, steps = atol(arguments[count - 1]);
    int status = CTL_OK;

    ctl_init(&state);
    for (step = 0; step < steps; ++step) {
        y[step % CTL_MEASURED] = 0.01 * (step % 21 - 10);
        status |= ctl_step(&state, y, NULL, NULL, u);
    }
    return status;
}
