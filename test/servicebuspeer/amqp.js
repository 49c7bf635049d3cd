'use strict';
const rhea = require('rhea');
const frames = require('rhea/lib/frames');

const { types, message: codec } = rhea;
const standardKilobytes = 256;
const premiumBatchSize = 1024 * 1024;
const batchFormat = 0x80013700;
const notFound = { condition: 'amqp:not-found', description: 'The messaging entity could not be found.' };
const forwards = { condition: 'amqp:not-allowed', description: 'An entity that forwards its messages takes no receiver.' };
const full = { condition: 'amqp:resource-limit-exceeded', description: 'The entity has reached its maximum size.' };
const lockLost = { condition: 'com.microsoft:message-lock-lost', description: 'The lock has expired or is invalid.' };

function encode(entry) {
  const annotations = {
    ...entry.message.message_annotations,
    'x-opt-sequence-number': types.wrap_long(entry.sequence),
    'x-opt-enqueued-time': entry.enqueued ?? new Date(),
    'x-opt-message-state': types.wrap_int(entry.scheduled ? 2 : 0),
  };
  if (entry.lockedUntil) annotations['x-opt-locked-until'] = entry.lockedUntil;
  return codec.encode({ ...entry.message, delivery_count: entry.deliveries, message_annotations: annotations });
}

// Each operation returns a status code and a body.
const operations = {
  'com.microsoft:renew-lock'(queue, request) {
    const until = queue.renew(request['lock-tokens'][0].toString('hex'));
    return until ? [200, { expirations: types.wrap_array([until.getTime()], 0x83) }] : [410];
  },
  'com.microsoft:update-disposition'(queue, request) {
    const token = request['lock-tokens'][0].toString('hex');
    if (queue.isBusyFor(token)) return [503];
    return [queue.settle(token, request['disposition-status'], request['deadletter-reason'], request['deadletter-description']) ? 200 : 410];
  },
  'com.microsoft:peek-message'(queue, request) {
    const found = [...queue.entries].filter((entry) => entry.sequence >= request['from-sequence-number']);
    const messages = found.slice(0, Math.min(request['message-count'], 250)).map((entry) => ({ message: encode(entry) }));
    return messages.length > 0 ? [200, { messages }] : [204];
  },
};

// One client's connection.
class Client {
  constructor(queues, rightsOf) {
    Object.assign(this, { queues, rightsOf, replyLinks: new Map(), consumers: new Map(), locks: new Map() });
  }

  find(address) {
    const [, name, dead] = /^(.*?)(\/\$deadletterqueue)?(\/\$management)?$/.exec(address.toLowerCase());
    const queue = this.queues.get(name);
    return dead ? queue?.deadLetters : queue;
  }

  // Tells whether the link was accepted.
  attach(link, address) {
    if (address !== '$cbs' && !(link.queue = this.find(address))) {
      link.close(notFound);
      return false;
    }
    if (link.queue?.parent?.forwardsDeadLettersTo) {
      link.close(forwards);
      return false;
    }
    // A queue that names its largest message stands for the Premium tier.
    const premiumKilobytes = link.queue?.settings.MaxMessageSizeInKilobytes;
    const maxMessageSize = (premiumKilobytes ?? standardKilobytes) * 1024;
    if (premiumKilobytes) link.local.attach.properties = { 'com.microsoft:max-message-batch-size': types.wrap_long(premiumBatchSize) };
    link.set_source({ address: link.source?.address });
    link.set_target({ address: link.target?.address });
    Object.assign(link.local.attach, { snd_settle_mode: link.snd_settle_mode, rcv_settle_mode: link.rcv_settle_mode, max_message_size: maxMessageSize });
    link.carriesRequests = address === '$cbs' || address.endsWith('/$management');
    return true;
  }

  openOutgoing(sender) {
    if (!this.attach(sender, sender.source.address)) return;
    if (sender.carriesRequests) return void this.replyLinks.set(sender.target.address, sender);
    let sent = 0; // rhea spends credit only when it writes
    const consumer = {
      wants: () => sender.is_open() && sender.delivery_count + sender.credit > sent,
      deliver: (entry) => {
        sent++;
        this.locks.set(entry.token, sender.queue);
        sender.send(encode(entry), Buffer.from(entry.token, 'hex'), 0);
      },
      drop: () => sender.close(notFound),
    };
    this.consumers.set(sender, consumer);
    sender.queue.consumers.add(consumer);
  }

  closeOutgoing(sender) {
    sender.queue?.consumers.delete(this.consumers.get(sender));
    this.consumers.delete(sender);
    this.replyLinks.delete(sender.target?.address);
  }

  receive({ receiver, delivery, message, format }) {
    if (receiver.carriesRequests) {
      delivery.accept();
      return this.answer(receiver.queue, message);
    }
    if (receiver.queue.deleted) return void receiver.close(notFound);
    if (receiver.queue.isFull()) return void delivery.reject(full);
    const { body, message_annotations: ofBatch } = format === batchFormat ? codec.decode(message) : {};
    const messages = body ? [body.content].flat().map(codec.decode) : [message];
    messages.forEach((each) => receiver.queue.add({ ...each, message_annotations: { ...ofBatch, ...each.message_annotations } }));
    delivery.accept();
  }

  answer(queue, request) {
    const { operation } = request.application_properties;
    let status, body;
    if (operation === 'put-token') status = this.rightsOf(request.body) ? 202 : 401;
    else if (queue.deleted || queue.parent?.deleted) status = 404;
    else [status, body] = operations[operation]?.(queue, request.body) ?? [501];
    this.replyLinks.get(request.reply_to)?.send({
      correlation_id: request.message_id,
      application_properties: { statusCode: types.wrap_int(status), statusDescription: `status ${status}` },
      body,
    });
  }

  settle({ sender, delivery }, outcome) {
    if (sender.carriesRequests) return;
    const token = delivery.tag.toString('hex');
    const info = delivery.remote_state.error?.info;
    this.locks.delete(token);
    const held = sender.queue.settle(token, outcome, info?.DeadLetterReason, info?.DeadLetterErrorDescription);
    // Written here, because rhea merges neighbouring outcomes that differ.
    const state = held ? codec.accepted() : codec.rejected({ error: lockLost });
    sender.session.output(frames.disposition({ role: false, first: delivery.id, settled: true, state: state.described() }));
    delivery.settled = delivery.remote_settled = true;
  }

  // Locks die with their connection.
  disconnect() {
    for (const sender of this.consumers.keys()) this.closeOutgoing(sender);
    for (const [token, queue] of this.locks) queue.settle(token, 'abandoned');
  }
}

exports.acceptAMQP = (socket, queues, rightsOf) => {
  const client = new Client(queues, rightsOf);
  const container = rhea.create_container();
  container.sasl_server_mechanisms.enable_anonymous();
  container.on('receiver_open', ({ receiver }) => client.attach(receiver, receiver.target.address));
  container.on('sender_open', ({ sender }) => client.openOutgoing(sender));
  container.on('sender_close', ({ sender }) => client.closeOutgoing(sender));
  container.on('sendable', ({ sender }) => sender.queue?.pump());
  container.on('message', (context) => client.receive(context));
  for (const [event, outcome] of Object.entries({ accepted: 'completed', modified: 'abandoned', released: 'released', rejected: 'suspended' })) {
    container.on(event, (context) => client.settle(context, outcome));
  }
  container.on('disconnected', () => {});
  container.on('error', (error) => console.error(error));
  socket.on('close', () => client.disconnect());
  container.create_connection({
    reconnect: false,
    autoaccept: false,
    autosettle: false,
    treat_modified_as_released: false,
    max_frame_size: 65536,
    session_buffer_size: 65536,
  }).accept(socket);
};
