'use strict';
const { randomBytes } = require('node:crypto');

const defaults = {
  LockDuration: 'PT1M',
  MaxDeliveryCount: '10',
  MaxSizeInMegabytes: '1024',
  RequiresDuplicateDetection: 'false',
  DeadLetteringOnMessageExpiration: 'false',
};
const longestTimer = 2 ** 31 - 1;
const sizeOf = (message) => message.body?.content?.length ?? 0;

function millis(duration) {
  const [, d = 0, h = 0, m = 0, s = 0] = /^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?$/.exec(duration);
  return (((d * 24 + +h) * 60 + +m) * 60 + +s) * 1000;
}

// A queue, or with a parent the dead-letter queue of one. A consumer is
// { wants(), deliver(entry), drop() }.
class Queue {
  constructor(settings, parent) {
    this.parent = parent;
    this.deadLetters = parent ? undefined : new Queue({}, this);
    this.configure(settings);
    this.entries = new Set();
    this.ready = [];
    this.locks = new Map();
    this.consumers = new Set();
    this.seenIDs = new Set();
    this.sequence = 0;
    this.bytes = 0;
  }

  configure(settings) {
    this.settings = { ...defaults, ...settings };
  }

  // An update can move a queue inside the service, which drops its locks.
  update(settings) {
    this.configure(settings);
    for (const token of [...this.locks.keys()]) this.settle(token, 'abandoned');
  }

  // Dead letters count towards the size of their queue.
  isFull() {
    return this.bytes + this.deadLetters.bytes >= this.settings.MaxSizeInMegabytes * 2 ** 20;
  }

  remove(entry) {
    if (this.entries.delete(entry)) this.bytes -= sizeOf(entry.message);
  }

  // A message with the property BusySettlements has that many settlements refused.
  isBusyFor(token) {
    const entry = this.locks.get(token);
    return Boolean(entry) && entry.refusals++ < (entry.message.application_properties?.BusySettlements ?? 0);
  }

  add(message, deliveries = 0) {
    if (this.settings.RequiresDuplicateDetection === 'true') {
      if (this.seenIDs.has(message.message_id)) return;
      this.seenIDs.add(message.message_id);
    }
    const due = message.message_annotations?.['x-opt-scheduled-enqueue-time'];
    const entry = { message, deliveries, sequence: ++this.sequence, scheduled: true, refusals: 0 };
    this.bytes += sizeOf(message);
    this.entries.add(entry);
    const activate = () => {
      if (due > Date.now()) return void setTimeout(activate, Math.min(due - Date.now(), longestTimer));
      entry.scheduled = false;
      entry.enqueued = new Date();
      if (this.settings.DefaultMessageTimeToLive) message.ttl ??= millis(this.settings.DefaultMessageTimeToLive);
      this.ready.push(entry);
      this.pump();
    };
    activate();
  }

  pump() {
    for (const consumer of this.consumers) {
      while (this.ready.length > 0 && consumer.wants()) {
        const entry = this.ready.shift();
        if (!this.parent && entry.message.ttl && +entry.enqueued + entry.message.ttl < Date.now()) {
          this.remove(entry);
          if (this.settings.DeadLetteringOnMessageExpiration === 'true') this.deadLetter(entry, 'TTLExpiredException', 'The message expired.');
          continue;
        }
        // The SDK reorders the first eight bytes, which zeros survive.
        entry.token = Buffer.concat([Buffer.alloc(8), randomBytes(8)]).toString('hex');
        this.locks.set(entry.token, entry);
        this.renew(entry.token);
        consumer.deliver(entry);
      }
    }
  }

  // Returns the new end of a lock, or undefined if it is lost.
  renew(token) {
    const entry = this.locks.get(token);
    if (!entry) return undefined;
    const duration = millis((this.parent ?? this).settings.LockDuration);
    clearTimeout(entry.timer);
    entry.timer = setTimeout(() => this.settle(token, 'abandoned'), duration);
    return (entry.lockedUntil = new Date(Date.now() + duration));
  }

  // Tells whether the lock was still held.
  settle(token, outcome, reason, description) {
    const entry = this.locks.get(token);
    if (!entry) return false;
    this.locks.delete(token);
    clearTimeout(entry.timer);
    entry.lockedUntil = undefined;
    if (outcome === 'abandoned') entry.deliveries++;
    if (outcome === 'completed') {
      this.remove(entry);
    } else if (outcome === 'suspended') {
      this.deadLetter(entry, reason, description);
    } else if (!this.parent && entry.deliveries >= this.settings.MaxDeliveryCount) {
      this.deadLetter(entry, 'MaxDeliveryCountExceeded', `Delivered ${entry.deliveries} times.`);
    } else {
      this.ready.unshift(entry);
      this.pump();
    }
    return true;
  }

  deadLetter(entry, reason, description) {
    this.remove(entry);
    const properties = { ...entry.message.application_properties, DeadLetterReason: reason, DeadLetterErrorDescription: description };
    (this.forwardsDeadLettersTo ?? this.deadLetters).add({ ...entry.message, application_properties: properties }, entry.deliveries);
  }
}

module.exports = { Queue, millis };
