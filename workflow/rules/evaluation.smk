# Snakefiles of earlier releases include this file. targets.smk defines all rules.
