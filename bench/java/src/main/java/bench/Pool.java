package bench;

import com.zaxxer.hikari.HikariDataSource;
import java.util.Hashtable;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import javax.naming.spi.InitialContextFactory;

/** Gives JBeret's repository a pool by JNDI, as a server would. By URL it connects for each checkpoint. */
public final class Pool implements InitialContextFactory {
    private static final HikariDataSource DATABASE = new HikariDataSource();

    static {
        DATABASE.setJdbcUrl(Work.DATABASE);
        DATABASE.setMinimumIdle(1);
    }

    public Context getInitialContext(Hashtable<?, ?> environment) throws NamingException {
        return new InitialContext(true) {
            public Object lookup(String name) throws NamingException {
                if (!name.equals("pool")) {
                    throw new NamingException(name);
                }
                return DATABASE;
            }
        };
    }
}
