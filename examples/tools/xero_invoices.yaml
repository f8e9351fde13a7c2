# yaml-language-server: $schema=../../docs/tool.schema.json
#
# A Nango action, which finds the tenant id that Xero wants in a header. Enable or deploy
# `list-invoices` on the integration first: this file follows version 1.0.1 of
# integrations/xero/actions/list-invoices.ts in NangoHQ/integration-templates.
# A connection to several Xero organisations needs `tenantId` in its metadata in Nango.
# Nango's free self-hosted edition runs no actions.
name: xero_invoices
description: Read the org's invoices and bills in Xero. Read-only.
integration: xero
scopes: [offline_access, accounting.invoices.read]
check:
  path: /connections
actions:
  - name: list
    description: List invoices and bills, 100 to a page. After a full page, ask for the next.
    parameters:
      type: object
      properties:
        where:
          type: string
          maxLength: 500
          description: A Xero filter, such as `Type=="ACCREC" AND Status=="AUTHORISED"`.
        page: {type: string, pattern: "^[1-9][0-9]{0,5}$", default: "1"}
    read_only: true
    nango_action: list-invoices
    result:
      records: invoices
      fields:
        id: InvoiceID
        number: InvoiceNumber
        type: Type
        contact: Contact.Name
        status: Status
        date: DateString
        due: DueDateString
        total: Total
        amount_due: AmountDue
        currency: CurrencyCode
      max_records: 100
      max_chars: 200
