import type { UcxError } from "../base/errors.js";
import type { Reporter } from "../protocols/peer/reporter.js";

const MAX_SUBJECTS = 8;

/** Warnings of one kind that any stranger can cause: one for each subject, and only a few in all. */
export class FewWarnings {
  private readonly told = new Set<unknown>();

  constructor(private readonly reporter: Reporter) {}

  warn(subject: unknown, warning: UcxError): void {
    if (this.told.has(subject) || this.told.size === MAX_SUBJECTS) return;
    this.told.add(subject);
    this.reporter.warn(warning);
  }
}
