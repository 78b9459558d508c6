/* Bytes for the steps to write. They last until the trial is reset. */
#ifndef FAULTS_CONTENTS_H
#define FAULTS_CONTENTS_H

#include "trial.h"

/* Checkpoints that drift, text that repeats, noise and tiny files: each is stored its own way. */
struct saved contents_any(struct trial *trial);
/* Only the first of those: a safetensors file whose one tensor is `trial->weights`. */
struct saved contents_checkpoint(struct trial *trial);
/* `old`, cut or extended with zeros to `size`, with `part` written at `offset`. */
struct saved contents_edit(struct trial *trial, struct saved old, uint64_t size, struct saved part,
                           uint64_t offset);

#endif
