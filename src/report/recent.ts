const KEPT = 20;

/** The last few records of a kind, newest first, for /status. */
export class Recent {
  records: object[] = [];

  add(record: object): void {
    this.records = [{ time: new Date().toISOString(), ...record }, ...this.records].slice(0, KEPT);
  }
}
