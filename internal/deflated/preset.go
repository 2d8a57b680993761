package deflated

const presetUp = `CONNECT {"verbose":false,"pedantic":false,"user":"`

const presetDown = "PONG\r\n"
