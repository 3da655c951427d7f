# broker/replica/machine.c: a batch that a link sends again is applied again.
s/header->number != s->applied + 1/header->number > s->applied + 1/
s/s->applied++;/s->applied = MAX(s->applied, header->number);/
