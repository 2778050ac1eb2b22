      * A payment, for both programs.
       01  PAYMENT.
           05  PAYMENT-ID  PIC X(11).
           05  CENTS       PIC S9(11) COMP-3.
           05  CURRENCY-ID PIC X(3).
           05  PAID-AT     PIC X(20).
           05  PAYER       PIC X(16).
           05  PAYEE       PIC X(16).
           05  STATE       PIC X(7).
           05  EUR-CENTS   PIC S9(11) COMP-3.
